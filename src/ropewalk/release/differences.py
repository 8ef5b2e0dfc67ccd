"""What differs between two releases."""

from typing import Any

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.jobs import flatten
from ropewalk.contracts.lengths import format_length
from ropewalk.release.bundle import Bundle

Changes = dict[str, tuple[Any, Any]]


def differences(old: Bundle, new: Bundle) -> dict[str, Changes]:
    """By section and name: the two values, with None where a release has none."""
    found = {}
    for section, read in (
        ("model", _model),
        ("recipe", _recipe),
        ("maps", _maps),
        ("data", _data),
        ("scores", _scores),
    ):
        before, after = (
            read(each) if each.verdict or section in ("model", "maps") else {} for each in (old, new)
        )
        found[section] = {
            name: (before.get(name), after.get(name))
            for name in before | after
            if before.get(name) != after.get(name)
        }
    return found


def _model(bundle: Bundle) -> dict[str, Any]:
    checkpoint = bundle.manifest.checkpoint
    return {
        "base": checkpoint.model_id,
        "revision": checkpoint.revision,
        "weights": checkpoint.weights_sha256[:SHORT],
        "tokenizer": checkpoint.tokenizer_sha256[:SHORT],
        "precision": bundle.manifest.runtime_contract.cache_dtype,
    }


def _recipe(bundle: Bundle) -> dict[str, Any]:
    return flatten(bundle.dossier.settings.model_dump(mode="json")["stages"])


def _maps(bundle: Bundle) -> dict[str, Any]:
    return flatten(
        {
            format_length(each.limit): each.map.model_dump(mode="json")
            for each in bundle.manifest.position_contract.regimes
        }
    )


def _data(bundle: Bundle) -> dict[str, Any]:
    return {f"{each.name} ({each.digest[:SHORT]})": each.split for each in bundle.dossier.data.documents}


def _scores(bundle: Bundle) -> dict[str, Any]:
    verdict = bundle.dossier.verdict
    quality = {each.where: round(each.value, 4) for each in verdict.checks if each.is_quality}
    return (
        {"passed": verdict.passed}
        | quality
        | {name: round(value, 4) for name, value in verdict.scores.items() if "@" not in name}
    )
