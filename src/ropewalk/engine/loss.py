"""Cross-entropy in tiles of the logits. No tokens × vocabulary tensor ever exists."""

from typing import Any

import torch
from torch import Tensor

from ropewalk.engine.cost import loss_tile
from ropewalk.engine.cpu import exp_, linear


@torch.no_grad()
def _tiled(
    hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor | None = None, head_learns: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss and, given `weights`, the gradients of their weighted sum.

    hidden [T, H], head [V, H], targets and weights [T] → losses [T], d_hidden [T, H], d_head [V, H].
    Taking the gradients while a block of rows is at hand saves computing its logits twice.
    """
    height, width = loss_tile(hidden.is_cuda)
    like: dict[str, Any] = {"dtype": torch.float32, "device": hidden.device}
    losses = torch.empty(len(hidden), **like)
    d_hidden = torch.zeros(hidden.shape if weights is not None else 0, **like)
    d_head = torch.zeros(head.shape if head_learns else 0, **like)
    tiles = head.split(width)
    for start in range(0, len(hidden), height):
        rows = slice(start, start + height)
        x, wanted = hidden[rows], targets[rows]
        peaks, totals, kept = [], [], []
        home, column = wanted // width, (wanted % width)[:, None]
        target = torch.zeros(len(x), **like)
        for number, tile in enumerate(tiles):
            logits = linear(x, tile).float()  # [height, width]
            # From the tile, so that in half precision it is rounded as it is in the normaliser.
            target = torch.where(home == number, logits.gather(1, column % len(tile))[:, 0], target)
            peaks.append(logits.amax(1))
            totals.append(exp_(logits.sub_(peaks[-1][:, None])).sum(1))
            if weights is not None:
                kept.append(logits.to(x.dtype))
        normaliser = (torch.stack(peaks) + torch.stack(totals).log()).logsumexp(0)
        losses[rows] = normaliser - target
        if weights is None:
            continue
        # d_logits = weight·(softmax − one-hot), with softmax = exponentials·exp(peak − normaliser).
        weight = weights[rows, None]
        for number, (tile, peak, exponentials) in enumerate(zip(tiles, peaks, kept, strict=True)):
            scale = weight * (peak - normaliser).exp()[:, None]
            d_hidden[rows] += scale * linear(exponentials, tile.T)
            if head_learns:
                d_head[number * width :][:width] += linear((scale * x).to(x.dtype).T, exponentials.T).T
        d_hidden[rows] -= weight * head[wanted]
        if head_learns:
            d_head.index_add_(0, wanted, -weight * x)
    return losses, d_hidden, d_head


def token_losses(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    """[T, H], [V, H], [T] → [T], with no gradient."""
    return _tiled(hidden, head, targets)[0]


class WeightedLoss(torch.autograd.Function):
    """`token_losses`, and their weighted sum, which has a gradient. The head is cast to the states' type."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        losses, *gradients = _tiled(hidden, head.to(hidden.dtype), targets, weights, ctx.needs_input_grad[1])
        ctx.save_for_backward(*gradients)
        ctx.mark_non_differentiable(losses)
        return losses, losses @ weights

    @staticmethod
    def backward(ctx: Any, _: Tensor, d_sum: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, d_head = (each.mul_(d_sum) for each in ctx.saved_tensors)
        return d_hidden, d_head if ctx.needs_input_grad[1] else None, None, None
