"""A transformers model with Ropewalk's rotary module, and the few things that stages ask of it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.results import Backend
from ropewalk.contracts.settings import Precision
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.attention import attention_backend
from ropewalk.engine.cpu import CpuScoring, prefers_onednn
from ropewalk.engine.loss import backward_losses, token_losses
from ropewalk.engine.rotary import MappedRotary
from ropewalk.engine.source import CONFIG
from ropewalk.rope.formulas import Vector
from ropewalk.rope.hf import START_TOKENS_TYPE, full_attention


def default_device(rank: int = 0) -> torch.device:
    return torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")


class Engine:
    def __init__(
        self,
        folder: Path,
        geometry: Geometry,
        precision: Precision = "float32",
        *,
        device: torch.device | str | None = None,
        training: bool = False,
        widen: bool = True,
    ) -> None:
        """Load `folder` under `geometry`, whatever map its config carries.

        `widen` removes a sliding attention window. Training keeps float32 weights at any precision.
        """
        self.geometry = geometry
        self.precision = precision
        self.device = torch.device(device or default_device())
        self._dtype: torch.dtype = getattr(torch, precision)
        self._autocast = training and precision != "float32"
        self._on_cpu_kernels = self.device.type == "cpu" and precision == "float32" and not training
        self.rotary = MappedRotary(geometry)
        self.model = _load(
            folder,
            widen,
            dtype=torch.float32 if training else self._dtype,
            attn_implementation=attention_backend(self.device, precision),
        )
        self.model.base_model.rotary_emb = self.rotary
        self.model.to(self.device).train(training)

    @property
    def backend(self) -> Backend:
        blocked = self._on_cpu_kernels and prefers_onednn()
        return Backend(
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            attention="blocked on oneDNN" if blocked else self.model.config._attn_implementation,
            precision=self.precision,
            torch=str(torch.__version__),
            transformers=transformers.__version__,
        )

    def save_weights(self, folder: Path) -> None:
        """The config that transformers writes beside them is for the caller to replace."""
        self.model.generation_config = transformers.GenerationConfig()  # some checkpoints' own refuse to save
        self.model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()

    def _states(self, tokens: Tokens, rope_map: RopeMap, positions: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """The states [P, H] that predict the tokens at `positions`, the head [V, H], those tokens [P]."""
        ids = torch.tensor(tokens, device=self.device)
        rows = torch.tensor(positions, device=self.device)
        kernels: AbstractContextManager[Any] = torch.autocast(
            self.device.type, torch.bfloat16, self._autocast
        )
        if self._on_cpu_kernels:
            kernels = CpuScoring(self.model.config.num_hidden_layers, rows - 1)
        with self.rotary.bind([rope_map]), kernels:
            hidden = self.model.base_model(input_ids=ids[None], use_cache=False).last_hidden_state[0]
        head = self.model.get_output_embeddings().weight
        return hidden[rows - 1].to(self._dtype), head.to(self._dtype), ids[rows]

    @torch.no_grad()
    def losses(self, tokens: Tokens, rope_map: RopeMap, positions: Tokens | None = None) -> Vector:
        """The loss of the token at each position; by default, of every token but the first."""
        positions = np.arange(1, len(tokens)) if positions is None else positions
        return _to_numpy(token_losses(*self._states(tokens, rope_map, positions)))

    @torch.no_grad()
    def answer(self, tokens: Tokens, rope_map: RopeMap, positions: Tokens) -> tuple[float, bool]:
        """The mean loss of a short answer, and whether greedy decoding would give exactly that answer."""
        hidden, head, targets = self._states(tokens, rope_map, positions)
        loss = token_losses(hidden, head, targets).mean()
        return loss.item(), bool(loss.isfinite()) and torch.equal((hidden @ head.T).argmax(1), targets)

    def learn(self, tokens: Tokens, rope_map: RopeMap, positions: Tokens, weights: Vector) -> Vector:
        """`losses`, which also adds the gradient of their weighted sum to the parameters'."""
        scales = torch.tensor(weights, dtype=torch.float32, device=self.device)
        return _to_numpy(backward_losses(*self._states(tokens, rope_map, positions), scales))


def _to_numpy(losses: Tensor) -> Vector:
    return losses.cpu().numpy().astype(np.float64)


def _load(folder: Path, widen: bool, **options: Any) -> Any:
    raw = read_json(folder / CONFIG)
    config = transformers.CONFIG_MAPPING[raw["model_type"]].from_dict(full_attention(raw) if widen else raw)
    # The stock rotary module is built only to be replaced, and it rejects a map with start tokens.
    stored = config.rope_parameters
    if stored["rope_type"] == START_TOKENS_TYPE:
        config.rope_parameters = stored | {"rope_type": "default"}
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
            **options,
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise Refusal(f"Cannot load the weights in {folder}: {error}") from None
    model, report = loaded
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise Refusal(f"The weights in {folder} lack {len(missing)} tensor(s), such as {missing[0]}.")
    model.config.rope_parameters = stored
    return model
