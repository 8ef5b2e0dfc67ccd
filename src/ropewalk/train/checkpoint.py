"""Weights and optimiser state in one safetensors file, replaced atomically."""

from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn, no_grad, optim

from ropewalk.contracts.document import FORMAT
from ropewalk.contracts.files import staged

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def save_checkpoint(path: Path, model: nn.Module, optimizer: optim.Optimizer, steps: int) -> None:
    tensors = {}
    for name, parameter in model.named_parameters():
        tensors[f"weight/{name}"] = parameter.detach()
        tensors |= {f"{moment}/{name}": optimizer.state[parameter][moment] for moment in _MOMENTS}
    with staged(path) as draft:
        save_file(tensors, draft, metadata={"format": str(FORMAT), "steps": str(steps)})


@no_grad()
def load_checkpoint(path: Path, model: nn.Module, optimizer: optim.Optimizer) -> int:
    """Restore what `path` holds, if it exists, and return the number of steps done."""
    if not path.exists():
        return 0
    saved = optimizer.state_dict()
    with safe_open(path, framework="pt") as file:
        for index, (name, parameter) in enumerate(model.named_parameters()):
            parameter.copy_(file.get_tensor(f"weight/{name}"))
            saved["state"][index] = {
                moment: file.get_tensor(f"{moment}/{name}").clone() for moment in _MOMENTS
            }
        optimizer.load_state_dict(saved)
        return int(file.metadata()["steps"])
