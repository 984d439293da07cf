"""The folders that training works in. DVC deletes a stage's outputs before it runs, so these lie outside them."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .files import clear, read_json, write_json
from .fingerprints import hash_of
from .paths import work_folder

ABOUT, FINISHED = "work.json", "finished"


@contextmanager
def working(inputs: Any, params: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """The folder for these inputs, params and code, locked, and a token that is its own for as long as it lasts."""
    package = __name__.partition(".")[0]
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in (package, "__main__")]
    code = sorted({Path(file).read_text("utf-8") for module in modules if (file := vars(module).get("__file__"))})
    name = hash_of([inputs, params, code])[:12]
    folder = work_folder("training") / name
    if is_in_use(folder):
        print(f"Waiting for another process, which is doing the same training in {folder}.", flush=True)
    with _lock(folder):
        clear_finished()
        if not (folder / ABOUT).exists():
            if any(not is_in_use(other) for other in folders()):
                print("Starting afresh. `dethrone leftovers` lists unfinished work with other params, data or code.")
            clear(folder)
            write_json(folder / ABOUT, {"token": uuid.uuid4().hex, "params": params})
        yield folder, read_json(folder / ABOUT)["token"]
        (folder / FINISHED).touch()


def folders() -> list[Path]:
    return sorted(filter(Path.is_dir, work_folder("training").iterdir()))


def is_in_use(folder: Path) -> bool:
    with suppress(Timeout), _lock(folder).acquire(blocking=False):
        return False
    return True


def remove(folder: Path) -> bool:
    """Unless a process is using it."""
    with suppress(Timeout), _lock(folder).acquire(blocking=False):
        (folder / ABOUT).unlink(missing_ok=True)  # first, so that half a folder is never resumed
        clear(folder)
        return True
    return False


def clear_finished() -> None:
    for folder in list(work_folder("training").glob(f"*/{FINISHED}")):
        remove(folder.parent)


def _lock(folder: Path) -> FileLock:
    return FileLock(f"{folder}.lock")
