"""Arithmetic and memory, from a model's shape alone."""

from dataclasses import dataclass
from typing import NamedTuple

from ropewalk.contracts.position import Architecture
from ropewalk.contracts.settings import Precision, Training


def tile_tokens(width: int, gpu: bool) -> int:
    """How many tokens pass through a layer at once, given its widest activation.

    On a GPU no tensor of a tile reaches 2³¹ elements, past which some kernels' indices overflow.
    """
    return min(1 << 16, 1 << (28 - (width - 1).bit_length())) if gpu else 4096


def loss_tile(gpu: bool) -> tuple[int, int]:
    """Rows and columns of logits. A CPU's stay in the cache. A GPU wants fewer, larger kernels."""
    return (4096, 16384) if gpu else (512, 2048)


def _matrices(model: Architecture) -> list[tuple[int, int]]:
    """The shapes of one layer's linear maps."""
    hidden, query, key = model.hidden_size, model.query_width, model.key_width
    mlp = [(hidden, model.intermediate_size)] * (2 if model.model_type == "gpt_neox" else 3)
    return [(hidden, query), (hidden, key), (hidden, key), (query, hidden), *mlp]


def layer_parameters(model: Architecture) -> int:
    return sum(rows * columns for rows, columns in _matrices(model))


def parameters(model: Architecture, training: Training | None = None) -> int:
    """Those of the matrices, or those that `training` changes."""
    if training and training.lora:
        return model.layers * training.lora.rank * sum(map(sum, _matrices(model)))
    tables = 0 if training and not training.embeddings else 1 if model.tied else 2
    return model.layers * layer_parameters(model) + tables * model.vocab_size * model.hidden_size


def _kept(model: Architecture, length: int) -> int:
    """The keys that the last query sees, over all layers."""
    return (model.layers - model.local_layers) * length + model.local_layers * min(length, model.local_window)


def _scores(model: Architecture, length: int) -> int:
    """Twice the pairs of a query and a key that it sees, in one head of every layer."""
    unseen = max(length - model.local_window, 0)
    return model.layers * length**2 - model.local_layers * unseen**2


def _flops(model: Architecture, length: int, scored: int) -> tuple[int, int, int]:
    """A forward pass's matmuls: the layers' linear maps, attention over the causal half, and the head."""
    return (
        2 * length * model.layers * layer_parameters(model),
        2 * _scores(model, length) * model.query_width,
        2 * scored * model.hidden_size * model.vocab_size,
    )


def forward_flops(model: Architecture, length: int, scored: int) -> int:
    """The matmuls of a causal forward pass over `length` tokens that scores `scored` of them."""
    return sum(_flops(model, length, scored))


class Work(NamedTuple):
    flops: float = 0
    exponentials: float = 0
    """In softmaxes. In a narrow model on a CPU they take as long as the matmuls."""

    def times(self, count: float) -> "Work":
        return Work(self.flops * count, self.exponentials * count)

    @classmethod
    def total(cls, *parts: "Work") -> "Work":
        return cls(*map(sum, zip(*parts, strict=True)))


def scoring_work(model: Architecture, length: int, scored: int) -> Work:
    scores = model.heads * _scores(model, length) / 2
    return Work(forward_flops(model, length, scored), scores + scored * model.vocab_size)


def shared_pass_tokens(length: int) -> int:
    """The most tokens in one pass over prompts of this length that share their beginning."""
    return min(8 * length, max(length + length // 16, 1 << 18))


def item_work(model: Architecture, length: int) -> Work:
    """One item with its control. On average, a third of its pass is shared with others.

    Through a sliding window nothing is shared.
    """
    return scoring_work(model, length, 0).times(2 if model.local_layers else 2 / 3)


def training_work(model: Architecture, length: int) -> Work:
    """The backward pass recomputes the linear maps, and attention's scores but not its output."""
    linear, attention, head = _flops(model, length, length)
    return Work(4 * linear + 3.5 * attention + 3 * head, 2 * scoring_work(model, length, length).exponentials)


def _size(precision: Precision) -> int:
    return 4 if precision == "float32" else 2


def cache_bytes(model: Architecture, length: int, precision: Precision) -> int:
    """The KV cache that serving one request of this length needs. Scoring holds one layer's."""
    return 2 * _kept(model, length) * model.key_width * _size(precision)


class Memory(NamedTuple):
    """Peak bytes for one process. On a CPU, all of it is `host`."""

    device: float
    host: float


_PROCESS = 450 * 2**20
"""Python with torch and transformers."""
_CUDA = 2 * 2**30
"""CUDA's context and workspaces, on the device and again on the host."""


@dataclass(frozen=True)
class Footprint:
    model: Architecture
    precision: Precision
    gpu: bool

    def _tile(self, length: int) -> float:
        """What one tile of one layer needs at once."""
        model = self.model
        tokens = min(length, tile_tokens(max(model.hidden_size, model.intermediate_size), self.gpu))
        return tokens * (4 * model.intermediate_size * _size(self.precision) + 40 * model.query_width)

    def _per_token(self, size: int) -> int:
        """cos and sin, and the indices of tokens and targets."""
        return 4 * self.model.geometry.pairs * size + 100

    def _placed(self, working: float, loaded: float, host: float = 0) -> Memory:
        """Weights are `loaded` on the host, beside their file, before they go anywhere else."""
        if self.gpu:
            return Memory(_CUDA + working, _PROCESS + _CUDA + max(1.5 * loaded, host))
        return Memory(0, _PROCESS + max(1.5 * loaded, working + host))

    def scoring(self, length: int) -> Memory:
        model, size = self.model, _size(self.precision)
        weights = parameters(model) * size
        states = model.hidden_size + max(2 * model.key_width, model.hidden_size)
        return self._placed(
            weights + length * (states * size + self._per_token(size)) + self._tile(length), weights
        )

    def serving(self, length: int) -> Memory:
        """Stock layers over a whole prompt, with two caches or a second copy of the weights."""
        model, size = self.model, _size(self.precision)
        weights, cache = parameters(model) * size, cache_bytes(model, length, self.precision)
        layer = length * (3 * model.intermediate_size * size + 20 * model.hidden_size)
        return self._placed(weights + max(2 * cache, weights) + layer, weights)

    def training(
        self, length: int, settings: Training, devices: int, group: int, offload: bool, ranks: int = 1
    ) -> Memory:
        """`host` is for the node of `ranks` ranks whose leader gathers each checkpoint."""
        model, size, own = self.model, _size(self.precision), length / group
        everything, trained = parameters(model), parameters(model, settings)
        table = model.vocab_size * model.hidden_size
        weights = (4 * everything + 12 * trained) / devices
        # FSDP holds the embedding, the head and two layers whole, with their gradients.
        gathered = 8 * (2 * table + 2 * layer_parameters(model)) if devices > 1 else 0
        kept = own * model.layers * (4 * model.hidden_size + size * model.query_width)
        keys = 2 * length * max(model.key_width / group, model.geometry.head_dim) * (size + 4)
        layer = own * 12 * model.hidden_size + keys + 3 * self._tile(length)
        head = (
            own * 16 * model.hidden_size
            + (4 + size) * table
            + loss_tile(self.gpu)[0] * model.vocab_size * size
        )
        working = weights + gathered + max(layer, head) + own * self._per_token(4)
        saved = 12 * trained if self.gpu or devices > 1 else 0
        moved = kept * (model.layers - 1) / model.layers if offload and self.gpu else 0
        each = self._placed(working + kept - moved, 4 * everything, moved + saved / ranks)
        return Memory(each.device, ranks * each.host)
