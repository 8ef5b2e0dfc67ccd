"""`ropewalk.load`."""

from pathlib import Path
from typing import Any

from ropewalk.contracts.project import Project
from ropewalk.corpus.codec import load_tokenizer
from ropewalk.engine.model import Engine
from ropewalk.engine.requests import Router
from ropewalk.release.lookup import open_release


def load(
    ref_or_path: str | Path = "live", project: str | Path = ".", device: str | None = None
) -> tuple[Any, Any]:
    """Verify every byte of a release, and return its transformers model and tokenizer.

    `ref_or_path` is `live`, `latest`, `base` or a digest's prefix in `project`, or a bundle's folder.
    Each row of a call to the model, or to its `generate`, gets the regime of its own length.
    """
    bundle = open_release(Project(Path(project)), ref_or_path)
    position = bundle.manifest.position_contract
    precision = bundle.manifest.runtime_contract.cache_dtype
    engine = Engine(bundle.folder, position.geometry, precision, device=device, widen=False)
    return Router(engine, position).install(), load_tokenizer(bundle.folder)
