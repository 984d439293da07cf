"""Time training and scoring beside the reference loop and TRL: python -m benchmarks.throughput pairs.jsonl"""

import argparse
from functools import partial
from importlib.metadata import version

import numpy as np

from stages.data.sources import SAMPLE_FILE
from stages.runtime.errors import exit_on_user_error
from stages.scoring.engine.machine import choose_precision

from .contenders import REFERENCE, run_dethrone, run_reference
from .job import Contender, add_data_options, add_job_options, cells, hardware, make_job, quickest, speed, take_turns
from .peak import matmul_peak, needed_per_token
from .trainers import trl_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser, nargs="?", default=SAMPLE_FILE)
    add_job_options(parser, steps=4)
    parser.add_argument("--lora", type=int, metavar="RANK", help="train adapters on every linear layer")
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"], help="TRL's and dethrone's")
    parser.add_argument("--no-reference", action="store_true", help="leave out the reference loop and dethrone in fp32")
    args = parser.parse_args()
    if not args.data.is_file():
        parser.error(f"{args.data} is not a file")
    job = make_job(args, args.lora)
    precision = choose_precision(args.precision, job.device, training=True)

    has_reference = not (args.no_reference or args.lora)
    contenders: dict[str, Contender] = {REFERENCE: run_reference} if has_reference else {}
    contenders |= quickest(trl_settings(job, precision), job)
    precisions = dict.fromkeys(["fp32"] * has_reference + [precision])
    contenders |= {f"dethrone, {each}": partial(run_dethrone, precision=each) for each in precisions}
    results = take_turns(contenders, job, args.rounds)

    peaks, needed = {each: matmul_peak(job, each) for each in precisions}, needed_per_token(job)
    print(f"{args.model} on {args.data.name}: {args.steps} steps of {args.batch_size}, median of {args.rounds} rounds")
    print(f"{hardware(job)}, trl {version('trl')}")
    print("Matmul peak: " + ", ".join(f"{peak / 1e9:,.0f} GFLOP/s in {each}" for each, peak in peaks.items()) + "\n")
    print("| | train tok/s | peak GB | share of the peak | score tok/s | peak GB | largest gap to the reference |")
    print("|---|---|---|---|---|---|---|")
    expected = results[REFERENCE][0].losses if has_reference else None
    for name, rounds in results.items():
        share = "" if args.lora else f"{speed(rounds, 'train') * needed / peaks[name.split(', ')[1]]:.0%}"
        losses = None if name == REFERENCE else rounds[0].losses
        gap = f"{np.abs(np.subtract(losses, expected)).max():.0e}" if losses and expected else ""
        print("| " + " | ".join([name, *cells(rounds, "train"), share, *cells(rounds, "score"), gap]) + " |")


if __name__ == "__main__":
    with exit_on_user_error():
        main()
