"""Remove duplicates, and split the samples into train, validation and test."""

from .data.samples import count_samples, read_samples, write_samples
from .data.splits import SnapshotParams, distinct, split
from .runtime import paths
from .runtime.errors import exit_on_user_error
from .runtime.files import clear
from .runtime.params import StageParams
from .runtime.progress import counted
from .runtime.tracking import track


class Stage(StageParams):
    snapshot: SnapshotParams


def main() -> None:
    params = Stage.load()
    with track("snapshot", params.dotted()) as run:
        clear(paths.SNAPSHOT)
        source = paths.FETCH / "samples.parquet"
        fetched = count_samples(source)
        samples = distinct(counted("deduplicating", read_samples(source), fetched))
        sizes = {
            name: write_samples(
                paths.split_file(paths.SNAPSHOT, name), counted(f"writing {name}", members, len(members))
            )
            for name, members in split(samples, params.snapshot).items()
        }
        run.conclude({"duplicates": fetched - len(samples), "over_cap": len(samples) - sum(sizes.values()), **sizes})


if __name__ == "__main__":
    with exit_on_user_error():
        main()
