"""Run the base and the challenger on each suite, to see what training gained and what it cost."""

import json
from typing import Any

from .runtime import paths
from .runtime.errors import exit_on_user_error
from .runtime.files import clear, finite, read_json, write_json, write_text
from .runtime.params import StageParams
from .runtime.tracking import track
from .scoring.params import Device, Precision
from .suites.metrics import compare, flat
from .suites.showing import headline
from .suites.suite import ANSWERS, Suite, read_suites, texts_file


class Stage(StageParams):
    device: Device
    score_precision: Precision


def write_texts(suite: Suite, base: list[list[str]], challenger: list[list[str]]) -> None:
    records = [
        ({"task": item.task} if item.task else {})
        | {"input": item.text, "references": item.references, "base": theirs, "challenger": ours}
        for item, theirs, ours in zip(suite.items, base, challenger, strict=True)
    ]
    write_text(texts_file(suite.name), "".join(json.dumps(record) + "\n" for record in records))


def main() -> None:
    params, suites = Stage.load(), read_suites(paths.ALL_SUITES)
    seen, logged = read_json(paths.SUITES / "in_training_data.json"), params.dotted()
    for suite in filter(lambda suite: suite.name != ANSWERS, suites):
        logged |= suite.params.dotted(f"benchmark.suites.{suite.name}.")
    with track("benchmark", logged) as run:
        clear(paths.BENCHMARK)
        results: dict[str, Any] = {}
        metrics: dict[str, float] = {"suites": sum(suite.name != ANSWERS for suite in suites)}
        outcomes = []
        if suites:  # or there is no need for torch
            from .suites.contest import run_both

            outcomes = run_both(suites, params.device, params.score_precision)
        for suite, base, challenger in zip(suites, *outcomes, strict=True):
            if suite.params.writes:
                write_texts(suite, base.items, challenger.items)
            if suite.name != ANSWERS:
                facts = {"items": len(suite.items)} | ({"in_training_data": seen[suite.name]} if seen else {})
                facts |= challenger.speed("") | base.speed("base_") | {"base_reused": int(base.reused)}
                compared = compare(suite, base.items, challenger.items)
                results[suite.name] = {
                    "kind": suite.params.kind,
                    "lost_tasks": suite.lost_tasks,
                    "metrics": compared,
                } | facts
                metrics |= flat(suite.name, compared) | {f"{suite.name}.{k}": v for k, v in facts.items()}
                print(f"{suite.name}: {headline(results[suite.name])}")
        write_json(paths.BENCHMARK / "results.json", finite(results))
        run.conclude(metrics)


if __name__ == "__main__":
    with exit_on_user_error():
        main()
