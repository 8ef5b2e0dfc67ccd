"""The trained weights and the optimiser's state, whole, in one safetensors file that is replaced atomically.

No rank's share is written apart, so any number of devices can resume from it.
"""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, no_grad, optim

from ropewalk.contracts.document import FORMAT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import staged
from ropewalk.train.team import Team, shared_like

_MOMENTS = ("exp_avg", "exp_avg_sq")


def save_checkpoint(
    path: Path, parameters: dict[str, Tensor], optimizer: optim.Optimizer, steps: int, team: Team
) -> None:
    tensors = {}
    for name, parameter in parameters.items():
        tensors[f"weight/{name}"] = parameter
        tensors |= {f"{key}/{name}": optimizer.state[parameter][key] for key in ("step", *_MOMENTS)}
    tensors = team.gathered(tensors)
    if team.leads:
        try:
            with staged(path) as draft:
                save_file(tensors, draft, metadata={"format": str(FORMAT), "steps": str(steps)})
        except (SafetensorError, OSError) as error:
            raise Refusal(
                f"Cannot write a checkpoint ({error}). Make room, then run again to resume."
            ) from None


@no_grad()
def load_checkpoint(path: Path, parameters: dict[str, Tensor], optimizer: optim.Optimizer) -> int:
    """Restore what `path` holds, if it exists, and return the number of steps done."""
    if not path.exists():
        return 0
    with safe_open(path, framework="pt") as file:
        if int(found := file.metadata()["format"]) > FORMAT:
            raise Refusal(f"{path} has format {found}, and this Ropewalk reads up to {FORMAT}. Upgrade it.")
        for name, parameter in parameters.items():
            parameter.copy_(shared_like(parameter, file.get_tensor(f"weight/{name}")))
            optimizer.state[parameter] = {
                "step": file.get_tensor(f"step/{name}").to(parameter.device, copy=True),
                **{key: shared_like(parameter, file.get_tensor(f"{key}/{name}")) for key in _MOMENTS},
            }
        return int(file.metadata()["steps"])
