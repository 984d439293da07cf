"""Errors that the user can fix."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class UserError(Exception):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


def without_passwords(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit inside one of ours. It may quote an address, but never with its password."""
    lines = without_passwords(str(error)).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def require_extra(module: str, extra: str) -> None:
    """A library that the default run does not need."""
    if not find_spec(module):
        is_checkout = Path(__file__).parents[2].joinpath("constraints.txt").exists()
        wanted = f"-c constraints.txt '.[{extra}]'" if is_checkout else module.replace("_", "-")
        raise UserError(f"This needs {module}, which is not installed. Run: {sys.executable} -m pip install {wanted}")


def import_extra(module: str, extra: str) -> Any:
    require_extra(module, extra)
    return import_module(module)


def advice(error: BaseException) -> str | None:
    """What to tell the user, unless it is a fault of ours."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, and run the same command again."
    return str(error) if isinstance(error, UserError) else None


@contextmanager
def exit_on_user_error(status: int = 1) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (message := advice(error)):
            raise
        print(f"error: {message}", file=sys.stderr)
        raise SystemExit(status) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
