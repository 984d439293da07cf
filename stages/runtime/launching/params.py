"""The params that say who shares the work. None of them changes a result."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from .. import paths
from ..files import read_json
from ..params import Count, Params

FILE = paths.CHECK / "team.json"


def _host_and_port(address: str) -> str:
    found = re.fullmatch(r"\w[\w.-]*:(\d{1,5})", address, re.ASCII)
    if not found or not 0 < int(found[1]) < 2**16:
        raise ValueError("give the first machine's IPv4 address or name and a free port, as in 10.0.0.1:29500")
    return address


class TeamParams(Params):
    processes: Count = 1
    shard: bool = False
    nodes: Count = 1
    rendezvous: Annotated[str, AfterValidator(_host_and_port)] | None = None

    @classmethod
    def read(cls) -> Self:
        """As the check stage found them."""
        return cls(**read_json(FILE))

    def team(self) -> dict[str, object]:
        return self.model_dump(include=set(TeamParams.model_fields))

    @property
    def all_processes(self) -> int:
        return self.processes * self.nodes

    @property
    def is_sharded(self) -> bool:
        return self.shard and self.all_processes > 1

    @model_validator(mode="after")
    def _can_meet(self) -> Self:
        if self.nodes > 1 and not self.rendezvous:
            raise ValueError(
                "train.nodes is above 1, and they need a place to meet. Set train.rendezvous, as in 10.0.0.1:29500"
            )
        return self
