"""Content hashes: of values, and of users' files, which DVC cannot take as deps because params name them."""

import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path

from .errors import UserError
from .files import read_json, write_json
from .paths import work_folder

# A file changed more recently than this may change again within one tick of the file system's clock.
SETTLED_SECONDS = 2


def hash_of(value: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def fingerprints(files: Sequence[Path]) -> list[str]:
    """Each file's SHA-256. It is read again only if it was touched, so that a large model costs no time."""
    memo_file = work_folder("fingerprints") / "files.json"
    memo = read_json(memo_file) if memo_file.exists() else {}
    digests, learned = [], {}
    for file in files:
        try:
            status = file.stat()
            # ctime too, because `cp -p` and `rsync` put back the old mtime.
            stamp = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            known_stamp, digest = memo.get(str(file), (None, ""))
            if known_stamp != stamp:
                settled = time.time() - status.st_ctime > SETTLED_SECONDS
                with file.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
                if settled:
                    learned[str(file)] = (stamp, digest)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror}. Make it readable, or remove it.") from None
        digests.append(digest)
    if learned:
        write_json(memo_file, memo | learned)
    return digests
