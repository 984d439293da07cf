"""Check every param before any slow work, and pin the data files and the models to their content.

DVC runs this every time, so it must stay quick. The stages after it are skipped while its outputs stay the same.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .data.snapshot_params import SnapshotParams, earlier_files
from .data.sources import FetchParams, hub_commit, source_files
from .reporting.params import ReportParams
from .runtime import paths, secrecy
from .runtime.errors import UserError, exit_on_user_error, require_extra
from .runtime.files import read_json, write_json
from .runtime.fingerprints import fingerprints
from .runtime.launching.params import FILE as TEAM_FILE
from .runtime.params import Params, read_params
from .scoring.params import Device, EvaluateParams, Margin, ModelParams, Precision
from .scoring.pins import pin
from .suites.params import BenchmarkParams
from .suites.sources import suite_files
from .training.params import TrainParams
from .training.privacy.phases import read_phases

LOGGED, RECORD = paths.CHECK / "params.json", paths.RUNS / "check.json"


class AllParams(Params):
    margin: Margin
    device: Device
    score_precision: Precision
    model: ModelParams
    fetch: FetchParams
    snapshot: SnapshotParams
    train: TrainParams
    evaluate: EvaluateParams = EvaluateParams()
    benchmark: BenchmarkParams = BenchmarkParams()
    report: ReportParams = ReportParams()

    def require_spreadable(self) -> None:
        if self.train.processes > 1 and ":" in self.device:
            raise UserError(
                f"device is {self.device}, but each of train.processes needs a GPU of its own. Set it to cuda, and "
                "choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        for name, suite in self.benchmark.suites.items():
            if self.train.is_sharded and suite.writes and suite.in_training:
                raise UserError(
                    f"A sharded model cannot write texts. Remove benchmark.suites.{name}.in_training, or set "
                    "train.shard to false."
                )


def hashed(files: dict[str, Path]) -> dict[str, str]:
    return dict(zip(files, fingerprints(list(files.values())), strict=True))


def pin_data(params: AllParams, files: dict[str, Path], earlier: dict[str, str]) -> dict[str, Any]:
    """All that decides what `fetch` reads, besides its own params."""
    pinned: dict[str, Any] = {"files": hashed(files)}
    if phrases := params.fetch.refusal_phrases_file():
        pinned |= hashed({"refusals": phrases})
    if params.fetch.source == "hub":
        pinned["commit"] = hub_commit("fetch.hub", params.fetch.hub)
    if params.fetch.source == "cortex":  # it reads on until it has enough samples that are new
        pinned |= {"exclude": params.snapshot.exclude, "earlier": earlier}
    return pinned


def pin_suites(params: AllParams) -> dict[str, Any]:
    suites, metric = params.benchmark.suites, params.train.metric if "." in params.train.metric else None
    if metric:
        params.benchmark.require_metric(metric)
    if any(suite.writes for suite in suites.values()):
        require_extra("sacrebleu", "suites")
        require_extra("rouge_score", "suites")
    return {
        "params": params.benchmark.model_dump(),
        "metric": metric,
        "files": {name: hashed(suite_files(name, suite)) for name, suite in suites.items()},
        "commits": {name: hub_commit(f"benchmark.suites.{name}.hub", s.hub) for name, s in suites.items() if s.hub},
    }


def inspect() -> tuple[dict[Path, Any], dict[str, float]] | None:
    """What to write, and the metrics. None if that is what the last run wrote."""
    params = AllParams.parse(read_params())
    params.require_spreadable()
    if params.train.lora.rank:
        require_extra("peft", "lora")
    if is_private := params.train.privacy.epsilon is not None:
        require_extra("opacus", "privacy")
    files, earlier = source_files(params.fetch), hashed(earlier_files(params.snapshot.exclude))
    start = pin("model.start", params.model.start)
    base = start if params.model.base in (None, start.name) else pin("model.base", str(params.model.base))
    spent = read_phases(base.name, base.folder(weights=False)) if is_private else []
    found = {
        LOGGED: params.dotted() | start.params("start") | base.params("base"),
        paths.CHECK / "data.json": pin_data(params, files, earlier),
        paths.CHECK / "earlier.json": earlier,
        paths.CHECK / "start.json": start.record(),
        paths.CHECK / "base.json": base.record(),
        # DVC refuses a section that params.yaml lacks, as an older file does. So these travel in files.
        paths.CHECK / "evaluate.json": params.evaluate.model_dump(),
        paths.CHECK / "suites.json": pin_suites(params),
        TEAM_FILE: params.train.team(),
        secrecy.FILE: {"private": is_private},
        paths.SCORE_TRAIN: params.train.reads_base_losses,
        paths.BASE_PHASES: [phase.model_dump() for phase in spent],
    }
    records = [RECORD, paths.METRICS / "check.json"]
    if all(path.exists() for path in [*found, *records]) and all(read_json(path) == found[path] for path in found):
        return None
    if params.train.optimizer != "adamw" or params.train.optimizer_options or params.train.betas:
        from .training.driver import require_drivable

        require_drivable(params.train)
    if idle := params.train.idle():
        print(f"With the other params as they are, these have no effect: {', '.join(idle)}. See docs/params.md.")
    size = {} if is_private else {"data_bytes": sum(file.stat().st_size for file in files.values())}
    return found, {"data_files": len(files), **size}


def main() -> None:
    # Only a change, or a sweep's failed member, is worth a run in MLflow and the seconds that importing it takes.
    try:
        changed = inspect()
    except UserError as refusal:
        if "DVC_EXP_NAME" in os.environ:
            from .runtime.tracking import track

            with suppress(UserError), track("check", {}, refused=True):
                raise refusal
        raise
    if changed:
        from .runtime.tracking import track

        found, metrics = changed
        RECORD.unlink(missing_ok=True)
        for path, value in found.items():
            write_json(path, value)
        with track("check", found[LOGGED]) as run:
            run.conclude(metrics)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
