"""Check every param before any slow work, and pin the data files and the models to their content.

DVC runs this every time, so it must stay quick. The stages after it are skipped while its outputs stay the same.
"""

from .data.sources import FetchParams, source_files
from .data.splits import SnapshotParams
from .runtime import paths
from .runtime.errors import exit_on_user_error
from .runtime.files import read_json, write_json
from .runtime.fingerprints import fingerprints
from .runtime.params import Params, read_params
from .scoring.params import Device, Margin, ModelParams, Precision
from .scoring.pins import pin
from .training.params import TrainParams


class AllParams(Params):
    margin: Margin
    device: Device
    score_precision: Precision
    model: ModelParams
    fetch: FetchParams
    snapshot: SnapshotParams
    train: TrainParams


def main() -> None:
    params = AllParams.parse(read_params())
    files = source_files(params.fetch)
    start = pin("model.start", params.model.start)
    base = start if params.model.base in (None, start.name) else pin("model.base", str(params.model.base))
    logged = params.dotted() | start.params("start") | base.params("base")
    found = {
        paths.CHECK / "params.json": logged,
        paths.CHECK / "data.json": dict(zip(files, fingerprints(list(files.values())), strict=True)),
        paths.CHECK / "start.json": start.record(),
        paths.CHECK / "base.json": base.record(),
    }
    records = [paths.RUNS / "check.json", paths.METRICS / "check.json"]
    if all(path.exists() for path in [*found, *records]) and all(read_json(path) == found[path] for path in found):
        return

    # Only a change is worth a run in MLflow, and the seconds that importing it takes.
    from .runtime.tracking import track

    with track("check", logged) as run:
        run.conclude({"data_files": len(files), "data_bytes": sum(file.stat().st_size for file in files.values())})
        for path, value in found.items():
            write_json(path, value)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
