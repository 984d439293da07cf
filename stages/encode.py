"""Turn the snapshot into tokens, once, and make sure that the base and the challenger read it alike."""

from .data.samples import count_samples, read_samples
from .runtime import paths
from .runtime.errors import UserError, exit_on_user_error
from .runtime.files import clear, write_json_lines
from .runtime.params import StageParams
from .runtime.progress import counted
from .runtime.tracking import track
from .scoring.matching import DuelEncoder
from .scoring.params import ModelParams
from .scoring.pins import Pin
from .scoring.tokens import write_tokens


class Stage(StageParams):
    model: ModelParams


def main() -> None:
    params = Stage.load()
    base, start = Pin.read("base"), Pin.read("start")
    with track("encode", params.dotted() | base.params("base") | start.params("start")) as run:
        clear(paths.TOKENS)
        folders = {model.name: model.folder(weights=False) for model in dict.fromkeys([base, start])}
        encoder = DuelEncoder(folders, params.model.max_length)
        kept, dropped = [], []
        for split in paths.SPLITS:
            source = paths.split_file(paths.SNAPSHOT, split)
            rows = counted(f"encoding {split}", read_samples(source), count_samples(source))
            results = {row["id"]: encoder.encode(row["id"], row["messages"]) for row in rows}
            samples = [sample for sample in results.values() if sample]
            if not samples:
                raise UserError(
                    f"No {split} sample has a target within its first {encoder.max_length} tokens. "
                    "Raise model.max_length, up to the model's context, or shorten the prompts."
                )
            write_tokens(paths.split_file(paths.TOKENS, split), samples)
            kept += samples
            dropped += [{"id": key, "split": split} for key, sample in results.items() if not sample]

        dropped_file = paths.TOKENS / "dropped.jsonl"
        write_json_lines(dropped_file, dropped)
        if dropped:
            print(
                f"Dropped {len(dropped):,} samples with no target in {encoder.max_length} tokens. See {dropped_file}."
            )
        run.conclude(
            {
                "max_length": encoder.max_length,
                "no_target": len(dropped),
                "at_max_length": sum(len(sample) == encoder.max_length for sample in kept),
                "tokens": sum(map(len, kept)),
                "targets": sum(sample.targets for sample in kept),
            }
        )


if __name__ == "__main__":
    with exit_on_user_error():
        main()
