"""What gets a row on a case."""

import json
from dataclasses import dataclass, field

from kernelmark.registry import Config
from kernelmark.run.protocol import Fault


@dataclass(frozen=True)
class Candidate:
    """A kernel with its configuration."""

    kernel: str
    config: Config = field(default_factory=dict)
    origin: str | None = None  # a flag that says where the configuration came from, unless it is simply the default
    note: str | None = None  # its row's message, if it doesn't fail
    known_fault: str | None = None
    refusal: Fault | None = None  # set where its outcome is settled without running it

    @property
    def key(self) -> str:
        return json.dumps([self.kernel, self.config], sort_keys=True)
