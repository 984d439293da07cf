"""The report as one HTML file."""

import json
import math
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..runtime import paths
from ..runtime.files import read_json
from ..scoring.wins import wins
from ..suites.showing import change, number
from ..suites.suite import ANSWERS, texts_file
from ..training.privacy.statement import LEFT_OUT
from . import charts
from .funnel import funnel
from .groups import by_category, by_length
from .results import Results
from .summary import facts

FULL_COLOUR = 2.0  # the gap in one token's loss, in nats
TEXTS_SHOWN = 4  # of each suite
CHARTS = (charts.margins, charts.samples, charts.win_rate_curves, charts.loss_curves)


def page(results: Results) -> str:
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"percent": "{:.1%}".format, "grouped": "{:,}".format, "number": number, "change": change}
    # Held-out samples are as sensitive as those that training protects.
    quoted = [] if results.is_private else read_json(paths.EVALUATION / "examples.json")
    text = templates.get_template("page.html").render(
        results=results,
        facts=facts(results),
        charts={draw.__name__: charts.picture(draw, results) for draw in CHARTS},
        by_length=by_length(results),
        by_category=[] if results.is_private else by_category(results),
        examples=[_example(found, results) for found in quoted],
        left_out=LEFT_OUT,
        texts={name: _texts(name, results) for name in (ANSWERS, *results.suites)},
        funnel=funnel(results),
    )
    return text.encode(errors="replace").decode()  # a file's name need not be valid text


def _texts(suite: str, results: Results) -> list[dict[str, Any]]:
    """A few, spread evenly over the file and so over its tasks."""
    file = texts_file(suite)
    lines = file.read_bytes().splitlines() if file.exists() else []
    step = math.ceil(len(lines) / TEXTS_SHOWN) if suite in results.suites else 1
    return list(map(json.loads, lines[:: step or 1]))


def _example(found: dict[str, Any], results: Results) -> dict[str, Any]:
    (row,) = results.samples.slice(results.samples["id"].index(found["id"]).as_py(), 1).to_pylist()
    won = wins(np.array(row["loss"]), np.array(row["base_loss"]), results.params["margin"])
    spans: list[dict[str, Any]] = []
    for is_target, pieces in groupby(found["pieces"], key=lambda piece: "loss" in piece):
        if is_target:
            spans += map(_coloured, pieces)
        else:
            spans.append({"text": "".join(piece["text"] for piece in pieces)})
    return row | {"end": found["end"], "outcome": ("defeat", "tie", "win")[int(2 * won)], "spans": spans}


def _coloured(piece: dict[str, Any]) -> dict[str, Any]:
    loss = math.inf if piece["loss"] is None else piece["loss"]
    gap = piece["base_loss"] - loss
    strength = round(160 * min(1, abs(gap) / FULL_COLOUR))  # of 255, so that the text stays readable
    return piece | {"loss": loss, "colour": f"{charts.CHALLENGER if gap > 0 else charts.BASE}{strength:02x}"}
