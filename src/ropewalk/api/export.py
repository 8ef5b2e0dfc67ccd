"""An export that is checked before it appears."""

from pathlib import Path

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.manifest import ExportNote
from ropewalk.contracts.position import Regime
from ropewalk.release.bundle import CARD, Bundle
from ropewalk.release.export import write_export
from ropewalk.report.card import model_card

_CHECKED_TOKENS = 256


def export(bundle: Bundle, destination: Path, max_length: int | None = None) -> ExportNote:
    def finish(draft: Path, regime: Regime) -> None:
        from ropewalk.corpus.codec import Codec
        from ropewalk.engine.model import Engine
        from ropewalk.engine.stock import against_stock

        card, manifest, codec = model_card(bundle.dossier, regime), bundle.manifest, Codec(draft)
        (draft / CARD).write_bytes(card.encode())
        precision = manifest.runtime_contract.cache_dtype
        engine = Engine(bundle.folder, manifest.position_contract.geometry, precision, widen=False)
        text = np.concatenate([codec.bos, codec.encode(card)])[: min(_CHECKED_TOKENS, regime.limit)]
        for found in against_stock(engine, draft, regime, [text]):
            if not found.divergence <= (
                allowed := bundle.dossier.verdict.gates.tolerance(found.name, precision)
            ):
                what = "logits" if found.name == "export" else "phases"
                raise Refusal(
                    f"transformers reads the export with other {what} than the release's "
                    f"({found.divergence:.1e}, and {allowed:g} is allowed). Nothing was written."
                )

    return write_export(bundle, destination, max_length, finish)
