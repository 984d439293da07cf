"""Reload the export, as a user would, and judge it on the test split."""

from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .data.samples import conversation, read_samples
from .runtime import paths, team
from .runtime.errors import UserError, exit_on_user_error
from .runtime.files import clear, read_json, write_json, write_text
from .runtime.launching.params import TeamParams
from .runtime.launching.worker import together
from .runtime.params import StageParams
from .runtime.tracking import track
from .scoring.base_table import read_base_losses
from .scoring.chat import ChatEncoder
from .scoring.engine.machine import choose_device
from .scoring.engine.models import load_model
from .scoring.engine.scorer import Scorer
from .scoring.examples import extreme_rows, pieces
from .scoring.loss_cache import CachedScorer
from .scoring.params import Device, Margin
from .scoring.pins import Pin
from .scoring.tokenizer import load_tokenizer
from .scoring.tokens import TokenFile
from .scoring.verdict import has_dethroned, verdict
from .scoring.wins import duel

NAME = str(paths.MODEL)
MOST_PLOTTED = 5000  # the first ones, which are a random share


class Stage(StageParams):
    margin: Margin
    device: Device


def require_same_tokens(samples: TokenFile, split: str, tokenizer: Any) -> None:
    """The verdict is about the export, its own tokenizer included."""
    encoder = ChatEncoder(NAME, tokenizer, int(samples.lengths.max()))
    rows = read_samples(paths.split_file(paths.SNAPSHOT, split))  # in the same order, and with those left out
    for sample in samples:
        row = next((row for row in rows if row["id"] == sample.id), None)
        if not row or not sample.same_as(encoder.encode(sample.id, *conversation(row))):
            raise UserError(
                f"{NAME} and the base give different tokens for sample {sample.id}. Run: dvc repro -f train"
            )


def main() -> None:
    params, split = Stage.load(), read_json(paths.CHECK / "evaluate.json")["split"]
    device, layout = choose_device(params.device), TeamParams.read()
    logged = params.dotted() | {"evaluate.split": split}
    with together("evaluate", layout, device), team.if_leading(track("evaluate", logged)) as run:
        samples, tokenizer = TokenFile(paths.tokens_file(split)), load_tokenizer(NAME, paths.MODEL)
        base = read_base_losses(paths.split_file(paths.BASE_LOSSES, split), samples)
        require_same_tokens(samples, split, tokenizer)
        scorer = Scorer(NAME, load_model(NAME, paths.MODEL, device, layout.is_sharded), samples.extremes())
        losses = scorer.losses(samples, base.precision, f"scoring {split}")
        metrics = duel(losses, base.values, params.margin)

        shown = [(end, samples[row]) for end, rows in extreme_rows(losses, base.values).items() for row in rows]
        chosen = [sample for _, sample in shown]
        own = scorer.score(chosen, base.precision)
        del scorer  # without the cache, the base must be loaded
        kept = CachedScorer(Pin.read("base"), device, base.precision, samples.extremes(), layout.is_sharded)
        theirs = list(kept.target_losses(chosen))
        if not run:
            return

        clear(paths.EVALUATION)
        examples = [
            {"id": sample.id, "end": end, "pieces": list(pieces(sample, tokenizer.backend_tokenizer, *both))}
            for (end, sample), *both in zip(shown, theirs, own, strict=True)
        ]
        words = verdict(metrics, params.margin, split)
        write_text(paths.EVALUATION / "verdict.txt", words + "\n")
        write_json(paths.EVALUATION / "examples.json", examples)
        ids, targets = pa.array(samples.ids(), pa.string()), [sample.targets for sample in samples]
        table = pa.table({"id": ids, "tokens": targets, "base_loss": base.values, "loss": losses})
        pq.write_table(table, paths.judged_file(split))
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table[:MOST_PLOTTED], text)
        write_text(paths.SAMPLES_PLOT, text.getvalue().to_pybytes().decode())
        # These names always mean the test split. `train` has reported the other.
        tested = metrics | {"dethroned": int(has_dethroned(metrics))} if split == "test" else {}
        run.conclude(tested | {"tested": int(split == "test")})
        print(words)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
