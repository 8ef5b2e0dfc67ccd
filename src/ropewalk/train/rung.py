"""One rung, from a model folder to the next one's weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ropewalk.contracts.journal import Report, ignore
from ropewalk.contracts.results import Backend
from ropewalk.contracts.settings import Precision
from ropewalk.engine.model import Engine
from ropewalk.train.loop import Saving, train, trainable
from ropewalk.train.mixture import Mixture
from ropewalk.train.team import Team


@dataclass(frozen=True)
class Trainee:
    folder: Path
    precision: Precision
    mixture: Mixture

    def load(self, team: Team, device: str | None = None) -> tuple[Engine, Any]:
        """The engine, and PEFT's model around its own if LoRA is used."""
        wrapped = []

        def place(engine: Engine) -> None:
            for table in (
                () if self.mixture.settings.embeddings else (engine.stack.embedding, engine.stack.head)
            ):
                table.requires_grad_(False)
            if lora := self.mixture.settings.lora:
                from peft import LoraConfig, get_peft_model

                torch.manual_seed(self.mixture.seed)  # the same adapters on every rank
                config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear")
                wrapped.append(get_peft_model(engine.model, config).eval())
            if device:
                return
            team.place(engine)

        engine = Engine(
            self.folder, self.mixture.geometry, self.precision, device=device, training=True, place=place
        )
        return engine, next(iter(wrapped), None)

    def finetune(self, team: Team, offload: bool, saving: Saving, report: Report, out: Path) -> Backend:
        """Every rank calls this. The leader writes whole weights to `out`, with any adapters merged in."""
        engine, adapted = self.load(team)
        engine.offload = offload
        train(engine, self.mixture, saving, report if team.leads else ignore, team)
        backend = engine.backend
        if team.size > 1:
            engine.stack.reshard()  # type: ignore[operator]
            weights = team.gathered(trainable(engine))
            if not team.leads:
                return backend
            engine, adapted = self.load(team, "cpu")
            engine.model.load_state_dict(weights, strict=False)
        if adapted:
            adapted.merge_and_unload()
        engine.save_weights(out)
        return backend
