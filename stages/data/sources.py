"""Which files the data comes from."""

import glob
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from ..runtime.errors import UserError
from ..runtime.params import Params, Text
from ..runtime.paths import user_path

SAMPLE_FILE = Path(__file__).with_name("sample.jsonl")
SUFFIXES = (".jsonl", ".ndjson")
OTHER_DATA_SUFFIXES = (".json", ".csv", ".tsv", ".parquet", ".gz", ".bz2", ".xz", ".zst", ".zip")


class FetchParams(Params):
    source: Literal["sample", "files"]
    paths: Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    prompt_field: Text | None
    response_field: Text | None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.source == "files" and not self.paths:
            raise ValueError("fetch.source is files, but fetch.paths is empty. List your files or folders there")
        if self.source != "files" and self.paths:
            raise ValueError("fetch.paths would be ignored. Set fetch.source to files, or fetch.paths to []")
        if self.fields[0].casefold() == self.fields[1].casefold():
            raise ValueError("fetch.prompt_field and fetch.response_field name the same field. Change one")
        return self

    @property
    def fields(self) -> tuple[str, str]:
        return self.prompt_field or "prompt", self.response_field or "response"


def source_files(params: FetchParams) -> dict[str, Path]:
    """Each file to read, under the name that the user knows it by."""
    if params.source == "sample":
        return {"the built-in sample": SAMPLE_FILE}
    files: dict[str, Path] = {}
    for text in params.paths:
        path = user_path("fetch.paths", text)
        if path.is_dir():
            files |= _folder_files(text, path)
        elif path.is_file():
            files[text] = path
        else:
            raise UserError(f"fetch.paths: {text} does not exist. Name a file or a folder, without wildcards.")
    return files


def _folder_files(text: str, folder: Path) -> dict[str, Path]:
    # Unlike Path.rglob, this follows linked folders, and skips the stale copies that editors keep under hidden names.
    found = sorted(map(Path, glob.glob("**/*.*", root_dir=folder, recursive=True)))  # noqa: PTH207
    if unread := [file for file in found if file.suffix.lower() in OTHER_DATA_SUFFIXES]:
        raise UserError(
            f"fetch.paths: {text / unread[0]} looks like data, but only JSON Lines can be read. "
            "Convert or move it, or list the files to use in place of the folder."
        )
    files = {str(text / file): folder / file for file in found if file.suffix.lower() in SUFFIXES}
    if not files:
        raise UserError(f"fetch.paths: {text} holds no .jsonl file. Name the files themselves, or another folder.")
    return files
