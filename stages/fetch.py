"""Read the data into one table of samples."""

from .data.formats import PairReader
from .data.jsonl import read_rows
from .data.samples import write_samples
from .data.sources import FetchParams, source_files
from .runtime import paths
from .runtime.errors import UserError, exit_on_user_error
from .runtime.files import clear, write_json_lines
from .runtime.params import StageParams
from .runtime.progress import counted
from .runtime.tracking import track


class Stage(StageParams):
    fetch: FetchParams


def main() -> None:
    params = Stage.load()
    with track("fetch", params.dotted()) as run:
        clear(paths.FETCH)
        reader = PairReader(*params.fetch.fields)
        files = source_files(params.fetch)
        samples = (sample for name, path in files.items() for sample in reader.samples(name, read_rows(name, path)))
        kept = write_samples(paths.FETCH / "samples.parquet", counted("reading", samples))
        if not kept:
            raise UserError(
                f"fetch.paths: there are no rows in {', '.join(files)}. Write one JSON object on each line."
            )
        dropped_file, dropped = paths.FETCH / "dropped.jsonl", len(reader.dropped)
        write_json_lines(dropped_file, reader.dropped)
        if dropped:
            print(f"Dropped {dropped:,} of {kept + dropped:,} rows. {dropped_file} lists them, with reasons.")
        run.conclude({"rows": kept + dropped, "dropped": dropped, "samples": kept})


if __name__ == "__main__":
    with exit_on_user_error():
        main()
