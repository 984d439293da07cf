"""Pin a model's name to its content, so that DVC sees when it changes. Nothing here imports torch."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ..runtime import paths
from ..runtime.errors import UserError, first_line
from ..runtime.files import read_json
from ..runtime.fingerprints import fingerprints, hash_of
from ..runtime.progress import DelayedBar

# All that loading reads. Pickled weights and a stranger's code are never fetched.
SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", paths.LINEAGE_FILE]
WEIGHT_FILES = ["*.safetensors"]


@dataclass(frozen=True)
class Pin:
    name: str
    commit: str | None = None  # of a hub model
    fingerprint: str | None = None  # of a folder

    @classmethod
    def read(cls, role: str) -> Self:
        """The `start` or the `base`, as the check stage found it."""
        return cls(**read_json(paths.CHECK / f"{role}.json"))

    @property
    def content(self) -> str:
        return str(self.commit or self.fingerprint)

    def record(self) -> dict[str, str]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def params(self, role: str) -> dict[str, str]:
        return {f"model.{role}" if key == "name" else f"model.{role}_{key}": v for key, v in self.record().items()}

    def folder(self, weights: bool) -> Path:
        if self.commit is None:
            return paths.rooted(self.name)
        from huggingface_hub import snapshot_download

        try:
            found = snapshot_download(
                self.name.partition("@")[0],
                revision=self.commit,
                allow_patterns=SMALL_FILES + WEIGHT_FILES if weights else SMALL_FILES,
                ignore_patterns=["*/*", "consolidated*"],  # the same weights again, for other runtimes
                tqdm_class=DelayedBar,
            )
        except OSError as error:
            raise UserError(
                f"{self.name}: cannot download: {first_line(error)}. Check the network and the disk."
            ) from None
        return Path(found)


def pin(param: str, name: str, may_be_output: bool = False) -> Pin:
    folder = paths.user_path(param, name, may_be_output)
    if folder.is_dir():
        return Pin(name, fingerprint=_fingerprint(param, name, folder))
    if os.path.lexists(folder) or name.startswith((".", "/", "~")):
        raise UserError(f"{param}: {name} is not a folder. Give the folder that holds config.json, or a hub id.")
    return Pin(name, commit=_commit(param, name))


def _fingerprint(param: str, name: str, folder: Path) -> str:
    files = sorted(
        file for pattern in SMALL_FILES + WEIGHT_FILES for file in folder.glob(pattern) if file.name[0] != "."
    )
    if folder / "config.json" not in files:
        raise UserError(f"{param}: {name} has no config.json. Give a folder written by save_pretrained.")
    if not any(file.suffix == ".safetensors" for file in files):
        raise UserError(
            f"{param}: {name} has no .safetensors weights, and pickled ones can run code. Save it as safetensors."
        )
    listing = dict(zip((file.name for file in files), fingerprints(files), strict=True))
    return hash_of(listing)


def _commit(param: str, name: str) -> str:
    """Asks the hub, which falls back on the local cache when offline."""
    from huggingface_hub import hf_hub_download

    repo, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repo, "config.json", revision=revision or None, tqdm_class=DelayedBar)).parent.name
    except (OSError, ValueError) as error:
        raise UserError(
            f"{param}: {name} is neither a folder nor a hub model within reach ({first_line(error)}). "
            "Check the name and the network, and set HF_TOKEN for a gated model."
        ) from None
