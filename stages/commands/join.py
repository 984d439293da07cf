"""`dethrone join`: lend this machine to the jobs that `dvc` starts on the first one."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import suppress

from ..runtime import paths
from ..runtime.errors import UserError
from ..runtime.launching.job import BEAT_SECONDS, JOB_VARIABLE, NODE_VARIABLE, STAGES, Blame, Job, offered
from .project import enter_project


def serve(job: Job, node: int) -> None:
    about = job.about()
    if node >= about["nodes"]:
        raise UserError(f"train.nodes is {about['nodes']}, so the last rank is {about['nodes'] - 1}. Give a lower one.")
    if not job.claim(node):
        raise UserError(f"Another machine has joined as node {node}. Give each a rank of its own.")
    if about["stage"] not in STAGES or not os.access(about["folder"], os.X_OK):
        job.report(Blame.RAISED, f"Node {node} cannot work in {about['folder']}. Mount it at that path.")
        return
    print(f"Joining {about['stage']} as node {node}.", flush=True)
    own = {JOB_VARIABLE: str(job.folder), NODE_VARIABLE: str(node), "DVC_ROOT": str(paths.root())}
    command = [sys.executable, "-m", f"stages.{about['stage']}"]
    with subprocess.Popen(command, cwd=about["folder"], env=os.environ | own) as stage:
        try:
            stage.wait()
        except KeyboardInterrupt:  # the stage has had it too, and is saving
            print("\nStopping the whole run. The step in hand is saved first.", flush=True)
            stage.wait()
            raise
    if stage.returncode and not job.failure():
        job.report(Blame.KILLED, f"Node {node} stopped with status {stage.returncode}. See what it printed.")


def run(args: Namespace) -> int:
    enter_project()
    print(f"Node {args.rank} is waiting for a run with train.nodes above {args.rank}. Ctrl-C ends it.", flush=True)
    beats: dict[Job, str | None] = {}
    served: set[Job] = set()
    while True:
        for job in set(offered()) - served:
            beat = job.last_beat(0)
            if beats.setdefault(job, beat) != beat:  # or it is what a killed run left
                served.add(job)
                with suppress(FileNotFoundError):  # it has just ended
                    serve(job, args.rank)
        time.sleep(BEAT_SECONDS)
