"""Reading files, removing duplicates and splitting."""

import gzip
import json
import random
from collections import Counter

import pytest
from project import default_params
from tiny import PAIRS

from stages.data import jsonl
from stages.data.formats import PairReader
from stages.data.samples import make_sample, read_samples, write_samples
from stages.data.sources import FetchParams, source_files
from stages.data.splits import SnapshotParams, distinct, split, split_of
from stages.runtime.errors import UserError

A, B = '{"prompt": "Café?", "response": "Oui.\u2028Non."}', '{"prompt": "Two?", "response": "2"}'
CLEAN = [make_sample("Café?", "Oui.\u2028Non."), make_sample("Two?", "2")]


def read(folder, content, fields=("prompt", "response")):
    (folder / "a.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    reader = PairReader(*fields)
    return list(reader.samples("a.jsonl", jsonl.read_rows("a.jsonl", folder / "a.jsonl"))), reader.dropped


def snapshot_params(**changes):
    return SnapshotParams.parse(default_params()["snapshot"] | changes)


def files(*paths):
    return source_files(FetchParams.parse(default_params()["fetch"] | {"source": "files", "paths": list(paths)}))


@pytest.mark.parametrize(
    "content",
    [
        f"{A}\n{B}",
        f"\ufeff{A}\r\n{B}\r\n",
        f"\n{A}\n  \n\n{B}\n\n",
        f"\ufeff{A}\n\ufeff{B}\n",
        f"{A}\n{B}".replace("prompt", "Prompt ").replace("response", "RESPONSE"),
        f"{json.dumps(json.loads(A))}\n{B}".replace('"2"', '2, "extra": [NaN]'),
    ],
)
def test_files_as_people_save_them_give_the_same_samples(tmp_path, content):
    assert read(tmp_path, content) == (CLEAN, [])


@pytest.mark.parametrize("value", ["42", "1.50", "1e3", "true", '"007"', '"null"', '"NA"'])
def test_answers_stay_as_they_were_typed(tmp_path, value):
    assert read(tmp_path, f'{{"prompt": "?", "response": {value}}}')[0] == [make_sample("?", value.strip('"'))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{A}\n\n{B[:-1]}", "line 3: not valid JSON"),
        (f"{A}\n42", "line 2: not a JSON object"),
        (f"[\n{A},\n{B}\n]", "line 1: a JSON array"),
        (f"{B}\n{A}".encode("cp1252", "replace"), "line 2: not UTF-8"),
        (A.encode("utf-16"), "line 1: not UTF-8"),
        (gzip.compress(A.encode()), "line 1: not UTF-8"),
        ('{"a":' * 100_000, "line 1: nested deeper"),
        (f'{B}\n{{"prompt": "{"x" * jsonl.MAX_LINE_CHARACTERS}"}}', "line 2: longer than the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_malformed_file_names_its_path_and_line(tmp_path, content, message):
    with pytest.raises(UserError, match=f"a.jsonl, {message}"):
        read(tmp_path, content)


def test_each_unusable_row_is_listed_with_its_reason(tmp_path):
    rows = [B, '{"prompt": "?"}', *(B.replace('"2"', value) for value in ("null", '" "', "[]", '"\\ud83d"'))]
    samples, dropped = read(tmp_path, "\n".join(rows))
    assert samples == CLEAN[1:]
    assert [(row["line"], row["reason"]) for row in dropped] == [
        (2, "no response field"),
        (3, "response is empty"),
        (4, "response is empty"),
        (5, "response is not text"),
        (6, "response holds half of a Unicode character"),
    ]


def test_other_fields_are_listed_and_can_be_chosen(tmp_path):
    with pytest.raises(UserError, match=r"\['q', 'a'\].*fetch.prompt_field"):
        read(tmp_path, '{"q": "Two?", "a": "2"}')
    assert read(tmp_path, '{"q": "Two?", "a": "2"}', ("q", "a"))[0] == CLEAN[1:]


def test_a_folder_gives_its_visible_json_lines_files(here):
    for name in ("b.jsonl", "sub/a.JSONL", "notes.txt", "._b.jsonl", ".ipynb_checkpoints/b.jsonl"):
        (here / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (here / "data" / name).touch()
    (here / "data" / "link").symlink_to(here / "data" / "sub")
    assert list(files("data")) == ["data/b.jsonl", "data/link/a.JSONL", "data/sub/a.JSONL"]
    (here / "data" / "more.jsonl.gz").touch()
    with pytest.raises(UserError, match=r"data/more.jsonl.gz looks like data"):
        files("data")


@pytest.mark.parametrize(
    ("path", "message"), [("nowhere", "does not exist"), (".", "no .jsonl file"), ("outputs/a", "each run replaces")]
)
def test_a_bad_path_is_explained(here, path, message):
    with pytest.raises(UserError, match=message):
        files(path)


def test_ids_never_change():
    """Users' stored snapshots hold them. The value is that of sha256sum."""
    assert make_sample("Two?", "2")["id"] == "67b5700699642fcabd7b68baff17fe88"


def test_samples_survive_the_table(tmp_path):
    samples = [make_sample(f"{i}\0é", "\r\n") for i in range(3000)]
    assert write_samples(tmp_path / "a", samples) == 3000
    assert list(read_samples(tmp_path / "a")) == samples


def test_only_exact_duplicates_go():
    pairs = [("a", "Yes"), ("b", "Yes"), ("a", "No"), ("a", "Yes"), ("aY", "es")]
    assert len(distinct(make_sample(*pair) for pair in pairs)) == 4


@pytest.mark.parametrize("seed", range(5))
def test_a_prompt_never_straddles_splits_and_keeps_its_split_as_the_data_grows(seed):
    chance = random.Random(seed)
    samples = [make_sample(f"Question {chance.randrange(300)}", str(i)) for i in range(900)]

    def placed(samples):
        splits = split(distinct(samples), snapshot_params())
        return {(sample["messages"][0]["content"], name) for name in splits for sample in splits[name]}

    assert max(Counter(prompt for prompt, _ in placed(samples)).values()) == 1
    assert placed(chance.sample(samples, 200)) < placed(samples)


def test_case_spacing_and_unicode_form_do_not_move_a_prompt():
    for i in range(50):
        spellings = [f"Café no {i}?", f" CAFE\u0301  no\u00a0{i}?\n"]
        assert len({split_of(make_sample(prompt, "a"), snapshot_params()) for prompt in spellings}) == 1


def test_fractions_hold_and_one_does_not_move_the_other_split():
    samples = distinct(make_sample(str(i), "a") for i in range(5000))
    before = split(samples, snapshot_params(validation_fraction=0.1, test_fraction=0.2))
    assert [len(members) / 5000 for members in before.values()] == pytest.approx([0.7, 0.1, 0.2], abs=0.02)
    assert split(samples, snapshot_params(validation_fraction=0.3, test_fraction=0.2))["test"] == before["test"]
    assert (
        split(samples, snapshot_params(validation_fraction=0.1, test_fraction=0.4))["validation"]
        == before["validation"]
    )


def test_caps_do_not_depend_on_the_order_of_the_rows():
    samples, params = [make_sample(str(i), "a") for i in range(200)], snapshot_params(max_train=5, max_test=3)
    splits = split(distinct(samples), params)
    assert (len(splits["train"]), len(splits["test"])) == (5, 3)
    assert splits == split(distinct(reversed(samples)), params)


def test_an_empty_split_is_explained():
    with pytest.raises(UserError, match="Add more prompts"):
        split(CLEAN, snapshot_params())


def test_the_built_in_sample_is_varied():
    assert len({pair["prompt"] for pair in PAIRS}) == len(PAIRS) == 600
    for field in ("prompt", "response"):
        texts = [pair[field].lower().split() for pair in PAIRS]
        phrases = Counter(
            phrase for words in texts for phrase in {tuple(words[i : i + 5]) for i in range(len(words) - 4)}
        )
        assert max(phrases.values()) <= 12, phrases.most_common(3)
