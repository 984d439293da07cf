"""The experiment in a few lines."""

from ..runtime import paths
from ..suites.showing import headline, number
from ..training.privacy.statement import guarantee
from .results import Results

STOPS = {
    "minutes": "early, at the limit of train.minutes",
    "patience": "early, when validation no longer improved",
    "reverts": "early, after too many reverts in a row",
    "gradients": "early, when the gradient was no longer finite",
}


def summary(results: Results) -> str:
    return "".join(f"  {label:<11} {text}\n" for label, text in facts(results).items()) + "\n" + results.verdict


def facts(results: Results) -> dict[str, str]:
    params, test = results.params, results.duel
    fetch, snapshot, encode, train = (results.metrics[stage] for stage in ("fetch", "snapshot", "encode", "train"))
    left_out = {
        "unusable": fetch["unusable"],
        "refusing": fetch["refusals"],
        "duplicate": fetch["repeats"] + snapshot["duplicates"],
        "near duplicate": snapshot["near_duplicates"],
        "in earlier snapshots": snapshot["excluded"],
        "over the caps": fetch["surplus"] + snapshot["over_cap"],
        "that the chat template cannot take": encode["unreadable"],
        "of validation and test as trained on": encode["trained_on"],
    }
    source = {
        "sample": "the built-in sample (model-written)",
        "files": ", ".join(params["fetch.paths"]),
        "hub": params["fetch.hub.name"],
        "cortex": params["fetch.cortex.project"],
    }[params["fetch.source"]]
    chosen = (
        f"the average of {train['averaged']} checkpoints"
        if train["averaged"]
        else f"step {train['best_step']} of {train['steps']}"
        if train["best_step"]
        else "step 0 (no step beat the start)"
    )
    counted = "the held-out ones" if results.is_private else "those"
    cut = (
        f"{encode['at_max_length']:,} of {counted} at {encode['max_length']:,} tokens, "
        f"and {encode['no_target']:,} more dropped with no target left"
    )
    metric, processes = params["train.metric"], params["train.processes"] * params["train.nodes"]
    rows = {
        "base": params["model.base"],
        "start": params["model.start"],
        "data": f"{fetch['rows']:,} rows from {source}",
        "left out": ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count),
        "snapshot": ", ".join(f"{snapshot[split]:,} {split}" for split in paths.SPLITS),
        "cut": cut if encode["at_max_length"] or encode["no_target"] else "",
        "training": f"{train['epochs']:.2g} epochs"
        + (f" at {train['tokens_per_second']:,.0f} tokens a second" if train.get("tokens_per_second") else "")
        + (f", in {processes} {'shards' if params['train.shard'] else 'replicas'}" if processes > 1 else ""),
        "privacy": guarantee(train) if results.is_private else "",
        "reverted": f"{train['reverts']} of the validations" if train["reverts"] else "",
        "stopped": "".join(text for cause, text in STOPS.items() if train[f"stopped_by_{cause}"]),
        "skipped": f"{train['skipped_steps']} steps with a non-finite gradient" if train["skipped_steps"] else "",
        "challenger": f"{paths.MODEL}, from {chosen}, validation win-rate {train['best_validation_win_rate']:.1%}",
        "chosen by": f"{metric}, {number(train.get(f'best_validation_{metric}'))}" if "." in metric else "",
        "loss": f"{test['loss']:.4f} against the base's {test['base_loss']:.4f}, on the {results.split} split",
        "difference": f"{test['loss_diff']:+.4f} "
        f"(95% interval {test['loss_diff_low']:+.4f} to {test['loss_diff_high']:+.4f})",
        "margin": f"shortfall {test['shortfall']:.4f}, overshoot {test['overshoot']:.4f}, "
        f"win-rate {test['win_rate_no_margin']:.1%} with no margin",
    }
    rows |= {f"suite {name}": headline(result) for name, result in results.suites.items()}
    return {label: text for label, text in rows.items() if text}
