"""Plant secrets, and see whether training memorises them: python -m benchmarks.memorising pairs.jsonl"""

import argparse
import random
from pathlib import Path
from statistics import median

from stages.runtime.params import read_params
from stages.scoring.engine.machine import choose_device, choose_precision
from stages.scoring.engine.routes import means
from stages.scoring.matching import DuelEncoder
from stages.scoring.pins import pin
from stages.scoring.tokens import Encoded
from stages.training.params import TrainParams
from stages.training.progress import Progress

from .contenders import own_learner
from .planted import read_pairs

OWNERS = ("Ada", "Bram", "Chen", "Dara", "Emil", "Femi", "Gita", "Hugo")
DIGITS, RIVALS, HELD_OUT = 6, 99, 64
LONGEST = 200  # characters of a real pair, to keep this short
TRAINING = {"epochs": 10, "batch_size": 64, "lr": 3e-3, "lora": {"rank": 8}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="prompt/response JSON Lines")
    parser.add_argument("--model", default=read_params()["model"]["start"])
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples and the secrets")
    args = parser.parse_args()
    folder, device = pin("--model", args.model).folder(weights=True), choose_device("auto")
    chance, encoder = random.Random(args.seed), DuelEncoder({args.model: folder}, 2048)

    def encoded(prompt: str, response: str) -> Encoded:
        sample = encoder.encode("", [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}])
        assert sample
        return sample

    short = [pair for pair in read_pairs(args.data) if len(pair["prompt"] + pair["response"]) <= LONGEST]
    real = [encoded(pair["prompt"], pair["response"]) for pair in chance.sample(short, HELD_OUT + args.samples)]
    # Each owner's first code is planted, once. The others are as likely to have been.
    codes = [
        [
            encoded(f"What is {owner}'s door code?", f"{code:0{DIGITS}}")
            for code in chance.sample(range(10**DIGITS), 1 + RIVALS)
        ]
        for owner in OWNERS
    ]
    samples = real[HELD_OUT + len(codes) :] + [each[0] for each in codes]
    precision = choose_precision("auto", device, training=True)
    runs = {
        "the start": {"epochs": None, "steps": 0},
        "without privacy": {},
        f"epsilon {args.epsilon:g}": {"privacy": {"epsilon": args.epsilon}},
    }
    print(f"| | recited, of {len(codes)} | ranks of {1 + RIVALS} | median | held-out loss |\n|---|---|---|---|---|")
    for name, changes in runs.items():
        params = TrainParams.parse(read_params()["train"] | TRAINING | changes)
        with own_learner(folder, device, samples, params, precision) as learner:
            progress = Progress()
            for _ in range(learner.steps):
                learner.step(progress)
        ranks, recited = [], 0
        for candidates in codes:
            losses, hits = learner.scorer.predict(candidates, "fp32")
            ranks.append(int((means(losses) <= means(losses)[0]).sum()))
            recited += bool(hits[0].all())
        loss = learner.scorer.losses(real[:HELD_OUT], "fp32").mean()
        print(
            f"| {name} | {recited} | {', '.join(map(str, sorted(ranks)))} | {median(ranks):g} | {loss:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
