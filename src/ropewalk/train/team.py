"""The ranks that train one model: FSDP2 over all of them, and sequence groups that each take a sample."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ropewalk.engine.model import Engine
from ropewalk.engine.ulysses import SequenceGroup
from ropewalk.rope.formulas import Vector


class Team:
    def __init__(self, sequence_parallel: int = 1) -> None:
        self.size, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        self.leads = rank == 0
        self.groups, self.group = self.size // sequence_parallel, rank // sequence_parallel
        self._group_size = sequence_parallel

    def place(self, engine: Engine) -> None:
        """Give each rank its share of every weight."""
        if self.size == 1:
            engine.model.to(engine.device)
            return
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(engine.device.type, (self.size,))
        for module in (*engine.stack.layers, engine.stack):
            fully_shard(module, mesh=mesh)
        if self._group_size > 1:
            engine.group = SequenceGroup(dist.new_subgroups(self._group_size)[0])

    def total(self, *values: float) -> Vector:
        """Each value's sum over the ranks."""
        sums = np.array(values, np.float64)
        if self.size > 1:
            dist.all_reduce(torch.from_numpy(sums))
        return sums

    def gathered(self, tensors: dict[str, Any]) -> dict[str, Tensor]:
        """The whole tensors, in the leader's host memory. The other ranks get none."""
        wholes = ((name, whole(each.detach())) for name, each in tensors.items())
        return {name: each.cpu() for name, each in wholes if self.leads}


def whole(tensor: Any) -> Tensor:
    """Every rank must call this together."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor  # type: ignore[no-any-return]


def shared_like(parameter: Any, value: Tensor) -> Tensor:
    """A copy of this rank's share of a whole tensor."""
    value = value.to(parameter.device, copy=True)
    if not hasattr(parameter, "device_mesh"):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, parameter.device_mesh, parameter.placements, src_data_rank=None)
