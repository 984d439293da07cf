"""Put a winner in MLflow's model registry."""

import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from mlflow.exceptions import MlflowException

from ..runtime import paths
from ..runtime.fingerprints import hash_of
from ..runtime.tracking import Run
from ..scoring.pins import pin
from .results import Results

ALIAS = "champion"
NEEDED = ("torch", "transformers")


def register(row: Run, name: str, results: Results) -> str:
    """Returns what happened. Weights that are already a version are not uploaded again."""
    client, metrics = row.client, results.metrics["evaluate"]
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    fingerprint = pin("report.register_as", str(paths.MODEL.resolve()), may_be_output=True).fingerprint
    duel = _duel(results)
    if same := client.search_model_versions(f"name = '{name}' and tags.fingerprint = '{fingerprint}'"):
        found = same[0]
    else:
        _upload(row)
        tags = {key: metrics[key] for key in ("win_rate", "win_rate_low", "loss", "samples") if key in metrics}
        source = f"{client.get_run(row.id).info.artifact_uri}/model"
        found = client.create_model_version(name, source, row.id, tags | {"fingerprint": fingerprint, "duel": duel})
    row.tag({"registered_as": f"models:/{name}/{found.version}"})
    done = f"Registered as version {found.version} of {name}"
    # The param stays set after a run, and the next one may be worse.
    if reigning := client.get_registered_model(name).aliases.get(ALIAS):
        theirs = client.get_model_version(name, reigning).tags
        if theirs.get("duel") == duel and _merit(theirs) > _merit(metrics):
            return f"{done}. Version {reigning} did better in the same duel, and stays the {ALIAS}."
    client.set_registered_model_alias(name, ALIAS, found.version)
    replaced = f", in place of version {reigning}" if reigning and str(reigning) != str(found.version) else ""
    return f"{done}, and as models:/{name}@{ALIAS}{replaced}."


def _duel(results: Results) -> str:
    """The same for runs with one base, one margin and one set of test samples."""
    base = results.params.get("model.base_commit") or results.params["model.base_fingerprint"]
    parts = [base, results.params["margin"], results.samples["id"].to_pylist()]
    return hash_of(parts)[:32]


def _merit(metrics: Mapping[str, Any]) -> tuple[float, float]:
    return float(metrics["win_rate"]), -float(metrics.get("loss", "inf"))


def _upload(row: Run) -> None:
    import mlflow.transformers

    # Named here, or MLflow would load the model in another process to find them.
    requirements = [f"{library}=={version(library).partition('+')[0]}" for library in NEEDED]
    with tempfile.TemporaryDirectory(dir=paths.work_folder("uploads")) as folder:  # /tmp is often memory
        mlflow.transformers.save_model(str(paths.MODEL), folder, task="llm/v1/chat", pip_requirements=requirements)
        row.client.log_artifacts(row.id, folder, "model")
