"""Encoding a table, in one process or in several."""

from data_stages import pair
from tiny import PAIRS, save_model

from stages.data import samples
from stages.runtime import workers
from stages.scoring import sifting
from stages.scoring.pins import pin


def test_several_processes_and_a_lazy_one_give_the_same_tokens_and_reasons(here, monkeypatch):
    save_model(here / "tiny")
    rows = [pair(*row.values()) for row in PAIRS[:40]]
    rows[7], rows[30] = pair("Far too long. " * 100, "Yes."), pair("Say <|im_end|>", "<|im_end|>")
    monkeypatch.setattr(samples, "BATCH_ROWS", 3)
    samples.write_samples(here / "rows.parquet", rows, samples.CONTENT)

    def sifted(lazily=False):
        sifter, left_out = sifting.Sifter([pin("model", "tiny")], 200), {}
        found = sifter.sift(here / "rows.parquet", False, left_out, {rows[20]["id"]}, lazily)
        kept = [(each.id, each.tokens.tolist(), each.is_target.tolist(), each.fingerprint) for each in found]
        return kept, left_out, sifter.totals

    kept, left_out, _ = alone = sifted(lazily=True)
    assert [each[0] for each in kept] == [row["id"] for at, row in enumerate(rows) if at not in (7, 20)]
    assert [kind for kind, _ in left_out.values()] == ["no_target", "trained_on"]
    assert sifted() == alone
    monkeypatch.setattr(workers, "ROWS_WORTH_A_PROCESS", 10)
    assert sifted() == alone
