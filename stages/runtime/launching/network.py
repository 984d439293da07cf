"""Where a job's processes meet, and the network interface that they talk on."""

import os
import socket
from pathlib import Path

import psutil

from ..errors import UserError
from .params import TeamParams

LOOPBACK = "127.0.0.1"


def meeting_options(params: TeamParams, node: int, folder: Path) -> list[str]:
    """For torchrun. What the workers need is put in the environment."""
    if params.nodes == 1:
        # Through a file and loopback alone. torchrun's usual store would take connections from the network.
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        os.environ |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], _interface_towards(LOOPBACK))
        place = [f"--rdzv-endpoint={folder / 'agent'}", f"--local-addr={LOOPBACK}"]
        return ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", *place]
    host, _, port = str(params.rendezvous).partition(":")
    try:
        if not node:
            socket.create_server((host, int(port))).close()
        # gloo's own choice follows the machine's name, which often leads to loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _interface_towards(host))
    except OSError as error:
        raise UserError(
            f"train.rendezvous is {params.rendezvous}: {str(error.strerror).partition(' (')[0]}. "
            "Give an address of the machine that runs dvc, and a free port."
        ) from None
    place = [f"--master-addr={host}", f"--master-port={port}", "--rdzv-conf=timeout=30"]
    return [f"--nnodes={params.nodes}", f"--node-rank={node}", *place]


def _interface_towards(host: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # which only looks up the route, and sends nothing
        own = probe.getsockname()[0]
    return next(name for name, found in psutil.net_if_addrs().items() if own in (each.address for each in found))
