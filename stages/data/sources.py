"""Which files the data comes from."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from ..runtime.errors import UserError
from ..runtime.params import Params, Text
from ..runtime.paths import user_path

SAMPLE_FILE = Path(__file__).with_name("sample.jsonl")
SUFFIXES = (".jsonl", ".ndjson")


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
        if self.fields[0] == self.fields[1]:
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
            found = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES]
            # Editors and notebooks keep stale copies under hidden names.
            visible = [file for file in found if not any(part.startswith(".") for part in file.parts)]
            if not visible:
                raise UserError(
                    f"fetch.paths: {text} holds no .jsonl file. Name the files themselves, or another folder."
                )
            files |= {str(text / file): path / file for file in visible}
        elif path.is_file():
            files[text] = path
        else:
            raise UserError(
                f"fetch.paths: {text} does not exist. Give a path from the project's folder, or an absolute one."
            )
    return files
