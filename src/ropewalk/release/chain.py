"""The order in which a release must have been made.

BASELINE → MAP_SEARCHED → LONG_ADAPTED → SHORT_RECOVERED_OR_MIXED → EVALUATED → RELEASED. Each artifact names
the weights that it was made for, so one from another run cannot stand in.
"""

from ropewalk.contracts.dossier import Dossier
from ropewalk.contracts.jobs import SearchSpec
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import MapFile, PinRecord, TrainingRecord


def broken_link(dossier: Dossier) -> tuple[str, str] | None:
    """The first file that does not follow from those before it, and why."""
    manifest = dossier.manifest
    base = weights = manifest.checkpoint.adaptation_parent_sha256
    maps: dict[int, RopeMap] = {}
    final: set[int] = set()
    for stage in manifest.adaptation_contract.stages:
        spec = dossier.settings.stages[stage.name]
        match record := dossier.stages[stage.name]:
            case MapFile() if isinstance(spec, SearchSpec):
                if stage.weights_sha256 != (base if spec.role == "rung" else weights):
                    return stage.evidence, "was searched on other weights"
                maps[spec.length] = record.map
                final |= set() if spec.role == "rung" else {spec.length}
            case TrainingRecord():
                if final or (record.parent_weights_digest, record.map) != (weights, maps.get(record.window)):
                    return stage.evidence, "did not start from the weights and the map before it"
                weights = stage.weights_sha256
            case PinRecord():
                weights, maps[record.window] = record.weights_digest, record.map
    if weights != manifest.checkpoint.weights_sha256:
        return "the weights", "are not the last rung's"
    regimes = manifest.position_contract.regimes
    if regimes[-1].limit not in final or any(regime.map != maps.get(regime.limit) for regime in regimes):
        return "position.json", "holds a map that was not made for these weights"
    for name in ("evaluation", "verdict"):
        if getattr(dossier, name).model_digest != manifest.model_digest:
            return f"evidence/{name}.json", "is about another model"
    return None
