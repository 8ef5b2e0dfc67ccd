"""`ropewalk.load`, and one whole request."""

from pathlib import Path
from typing import Any

import torch

from ropewalk.contracts.document import Strict
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.project import Project
from ropewalk.corpus.codec import load_tokenizer
from ropewalk.engine.model import Engine
from ropewalk.engine.requests import Router, greedy
from ropewalk.release.bundle import Bundle
from ropewalk.release.lookup import open_release
from ropewalk.rope.regimes import regime_for


def load(
    ref_or_path: str | Path = "live", project: str | Path = ".", device: str | None = None
) -> tuple[Any, Any]:
    """Verify every byte of a release, and return its transformers model and tokenizer.

    `ref_or_path` is `live`, `latest`, `base` or a digest's prefix in `project`, or a bundle's folder.
    Each row of a call to the model, or to its `generate`, gets the regime of its own length.
    """
    bundle = open_release(Project(Path(project)), ref_or_path)
    return serve(bundle, device)[1], load_tokenizer(bundle.folder)


def serve(bundle: Bundle, device: str | None = None) -> tuple[Engine, Any]:
    position, precision = bundle.manifest.position_contract, bundle.manifest.runtime_contract.cache_dtype
    engine = Engine(bundle.folder, position.geometry, precision, device=device, widen=False)
    return engine, Router(engine, position, bundle.digest).install()


class Completion(Strict):
    text: str
    release: str
    regime: int
    prompt_tokens: int
    new_tokens: int
    prefix_key: str


def complete(bundle: Bundle, prompt: str, most: int, chat: bool) -> Completion:
    """Greedy, with at most `most` new tokens."""
    tokenizer = load_tokenizer(bundle.folder)
    if chat and not tokenizer.chat_template:
        raise Refusal("This release has no chat template.")
    if chat:
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True
        )["input_ids"]
    else:
        ids = tokenizer(prompt, split_special_tokens=True, verbose=False)["input_ids"]
    if not ids:
        raise Refusal("The prompt is empty.")
    regime = regime_for(bundle.manifest.position_contract, len(ids) + most)  # refuses before the model loads
    model = serve(bundle)[1]
    new = greedy(model, torch.tensor([ids], device=model.device), most).sequences[0, len(ids) :].tolist()
    return Completion(
        text=continuation(tokenizer, ids, new),
        release=bundle.digest,
        regime=regime.limit,
        prompt_tokens=len(ids),
        new_tokens=len(new),
        prefix_key=model.prefix_key(ids, len(ids) + most),
    )


def continuation(tokenizer: Any, prompt: list[int], new: list[int]) -> str:
    """Decoded after the prompt's end, since some tokenizers drop a first token's space."""
    before, after = (
        tokenizer.decode(each, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for each in (prompt[-8:], prompt[-8:] + new)
    )
    return str(after[len(before) :])
