"""Ask Weights & Biases for runs and their history, within a deadline."""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

from ...runtime.background import in_background
from ...runtime.errors import UserError, first_line, import_extra
from ..sources import CortexParams
from .rows import Row

T = TypeVar("T")

KEPT = "What was fetched is kept: run the same command later"


class Client:
    def __init__(self, params: CortexParams) -> None:
        # Left alone, the client retries for minutes, and then reports a rate limit and an outage alike as a timeout.
        os.environ.setdefault("WANDB_X_GRAPHQL_RETRY_MAX", "1")
        self.wandb = import_extra("wandb", "cortex")
        self.params = params
        self.found: dict[str, Any] = {}

    def runs(self) -> list[str]:
        """Newest first."""
        params = self.params
        filters = {"config.type": params.run_type} if params.run_type else {}
        filters |= {"state": "running"} if params.running_only else {}
        if not self.found:
            api = self._ask(lambda: self.wandb.Api(timeout=int(params.deadline_seconds) + 1))
            listing = self._ask(lambda: api.runs(params.project, filters, "-created_at", per_page=200))
            # By index, because its iterator skips a run each time that a page fails.
            for index in count():
                if not (run := self._ask(partial(_at, listing, index))):
                    break
                self.found[run.id] = run
        if not self.found:
            fix = (
                "Cortex stopped logging in 2024, so set fetch.cortex.running_only to false"
                if params.running_only
                else "Check fetch.cortex.run_type, or set it to null"
            )
            raise UserError(f"fetch.cortex: {params.project} has no run that matches {filters}. {fix}.")
        return list(self.found)

    def length(self, run: str) -> int:
        found = self._run(run)
        return self._ask(lambda: found.lastHistoryStep) + 1

    def rows(self, run: str, steps: range) -> list[Row]:
        found = self._run(run)
        # Its cache would give an archive as it was when first read.
        scan = {"min_step": steps.start, "max_step": steps.stop, "page_size": len(steps), "use_cache": False}
        return self._ask(lambda: list(found.scan_history(**scan)))

    def _run(self, name: str) -> Any:
        if name not in self.runs():
            raise UserError(f"fetch.cortex: the run {name} has gone since this fetch began. Change fetch.cortex.label.")
        return self.found[name]

    def _ask(self, question: Callable[[], T]) -> T:
        """Retries what may pass, until the deadline."""
        deadline, pause = time.monotonic() + self.params.deadline_seconds, 1.0
        status, cause = None, "no answer"
        while (left := deadline - time.monotonic()) > 0:
            answer = in_background(question)  # some calls ignore the client's timeout
            try:
                error = answer.exception(left)
            except TimeoutError:
                break
            if error is None:
                return answer.result()
            status, cause = _http_status(error), first_line(error)
            if lasting := self._lasting_problem(error, status):
                raise UserError(f"fetch.cortex: {lasting}.")
            time.sleep(max(0, min(pause, deadline - time.monotonic())))
            pause = min(2 * pause, 30)
        problem = "kept to its rate limit" if status == 429 else f"was down or out of reach ({cause})"
        raise UserError(
            f"fetch.cortex: Weights & Biases {problem} for {self.params.deadline_seconds:g} seconds. "
            f"{KEPT}, or raise fetch.cortex.deadline_seconds."
        )

    def _lasting_problem(self, error: BaseException, status: int | None) -> str | None:
        new_key = "Set WANDB_API_KEY to the key from your account's settings, or run: wandb login"
        if isinstance(error, self.wandb.errors.UsageError):
            return f"Weights & Biases needs a key, even for a public project, and there is none. {new_key}"
        # An unreachable server raises the same error, but with a cause.
        if status == 401 or (isinstance(error, self.wandb.errors.AuthenticationError) and not error.__cause__):
            return f"Weights & Biases refused the key. {new_key}"
        if status == 403:
            return f"Weights & Biases refused this key access to {self.params.project}. Use a key that has it"
        if status == 404 or "Could not find project" in str(error):
            return f"there is no project {self.params.project} that this key can see. Check fetch.cortex.project"
        return None


def _at(listing: Any, index: int) -> Any:
    try:
        return listing[index]
    except IndexError:
        return None


def _http_status(error: BaseException | None) -> int | None:
    """The client gives it in a field or only in words, and often wraps the error that has it."""
    while error:
        in_words = re.search(r"\b(?:HTTP|returned error) (\d{3})\b", str(error))
        if status := getattr(getattr(error, "response", None), "http_status", 0) or (in_words and int(in_words[1])):
            return status
        error = error.__cause__ or error.__context__
    return None
