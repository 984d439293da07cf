"""The `dethrone` command. It imports a command's code only to run it, so that `--help` answers at once."""

import argparse
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

DESCRIPTION = "Fine-tune a chat model until it beats a reigning model sample by sample, and prove it."


def number(kind: type, low: float, below: float = float("inf")) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if not low <= kind(text) < below:
            raise argparse.ArgumentTypeError(f"must be at least {low}" + f" and below {below}" * (below < 2**63))
        return kind(text)

    parse.__name__ = kind.__name__  # argparse names it in its message
    return parse


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="dethrone", description=DESCRIPTION)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> Callable[..., Any]:
        return commands.add_parser(name, help=purpose, description=purpose).add_argument

    option = command("init", "make a git and DVC project, ready for `dvc repro`")
    option("folder", type=Path, help="new or existing; nothing in it is overwritten")

    option = command("compare", "duel models on a file, with no pipeline")
    option("models", nargs="*", metavar="MODEL", help="hub ids, folders or checkpoints; the earlier holds the margin")
    option("--data", nargs="+", action="extend", required=True, metavar="FILE", help="files, or folders of them")
    option("--run", help="in place of models, a run's checkpoints: a project's folder, or a DVC experiment's name")
    option("--prompt-field", metavar="NAME", help="default: recognised")
    option("--response-field", metavar="NAME", help="default: recognised")
    option("--margin", type=number(float, 0, 1), help="default: 0.01, or the run's")
    option("--max-length", type=number(int, 2), metavar="TOKENS", help="default: 2048, or the run's")
    option("--max-samples", type=number(int, 1), metavar="N", help="judge this many, picked at random but always alike")
    option("--device", default="auto", help="auto, cpu, cuda or cuda:<number>")
    option("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    option("--json", action="store_true", help="print JSON")
    option("--gate", action="store_true", help="exit with 1 unless the last model dethrones each of the others")

    option = command("ui", "start a light MLflow UI on this machine, and print the link to the runs")
    option("--port", type=number(int, 0, 2**16), help="default: 5000, or a free one")

    option = command("join", "lend this machine to a run on several, which `dvc` starts on the first")
    option("rank", type=number(int, 1), help="this machine's number, from 1 to train.nodes - 1")

    command("round", "keep the finished run, and point params.yaml at the next round")

    option = command("leftovers", "list the work of training runs that did not finish")
    option("--clear", nargs="*", metavar="NAME", help="remove these, or all that are not running")
    return top


def package_for(command: str) -> str:
    """The installed copy is frozen, and a project's code may have been edited or upgraded since."""
    environment = Path(sys.prefix).resolve()
    for folder in (Path.cwd(), *Path.cwd().parents, environment.parent):
        # Only a project that owns this environment: any downloaded folder could hold a `stages`.
        if command != "init" and (folder / ".venv").resolve() == environment and (folder / "stages/cli.py").is_file():
            sys.path.insert(0, str(folder))
            return "stages"
    return str(__package__)


def main() -> None:
    args = parser().parse_args()
    package = package_for(args.command)
    with import_module(f"{package}.runtime.errors").exit_on_user_error(status=2):  # 1 is the gate's
        sys.exit(import_module(f"{package}.commands.{args.command}").run(args))


if __name__ == "__main__":
    main()
