"""Where and how the work is done. Nothing here makes a stage stale."""

import math
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ropewalk.contracts.document import Strict

SlurmName = Annotated[str, Field(pattern=r"^[\w.,-]+$")]


class Slurm(Strict):
    partition: SlurmName | None = None
    account: SlurmName | None = None
    minutes: Annotated[int, Field(ge=2)] = 240
    """A job's time limit. A stage that needs longer is queued again."""
    warning_seconds: Annotated[int, Field(ge=20, le=65535)] | None = None
    """How long before the limit a rung is told to save. It must cover a step and a checkpoint.
    By default a quarter of the limit, and at most half an hour."""
    cpus: PositiveInt = 4
    """Cores for each device."""

    @model_validator(mode="after")
    def _leaves_time(self) -> Self:
        if self.warning >= 60 * self.minutes:
            raise ValueError("warning_seconds must be shorter than the time limit")
        return self

    @property
    def warning(self) -> int:
        return self.warning_seconds or min(15 * self.minutes, 1800)


class Resources(Strict):
    devices: PositiveInt = 1
    """GPUs, or CPU processes, for each stage, over all its nodes."""
    nodes: PositiveInt = 1
    """More than one needs `slurm`."""
    sequence_parallel: PositiveInt | None = None
    """How many devices share one training sequence. By default, as few as leave no device idle."""
    offload: bool = False
    """Keep a training pass's activations in host memory."""
    checkpoint_minutes: NonNegativeFloat = 10
    slurm: Slurm | None = None
    """Submit the stages that run a model to Slurm."""
    gpu_memory: NonNegativeFloat | None = None
    """GiB on each GPU, or 0 for none. By default this machine's, and 80 under Slurm."""
    host_memory: PositiveFloat | None = None
    """GiB on each node. By default this machine's, and under Slurm whatever a stage needs."""
    gpu_tflops: PositiveFloat = 400
    """What one GPU sustains in bfloat16, for estimates of time."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.devices % self.nodes or self.devices % (self.sequence_parallel or 1):
            raise ValueError("devices must be a multiple of nodes, and of sequence_parallel")
        if self.nodes > 1 and not self.slurm:
            raise ValueError("more than one node needs slurm")
        return self

    @property
    def per_node(self) -> int:
        return self.devices // self.nodes

    def group_size(self, batch_size: int, heads: int) -> int:
        """The number of devices that share a sequence."""
        return self.sequence_parallel or math.gcd(self.devices // math.gcd(self.devices, batch_size), heads)
