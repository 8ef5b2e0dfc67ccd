"""A bundle's layout, its two digests, and checking every byte of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ropewalk.contracts.digests import Digest, digest_of, file_digest
from ropewalk.contracts.dossier import EVIDENCE, Dossier
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import list_files
from ropewalk.contracts.history import Registration
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.position import Position
from ropewalk.contracts.rollout import Rollout
from ropewalk.contracts.verdict import Verdict
from ropewalk.release.chain import broken_link

MANIFEST = "ropewalk.json"
CARD = "README.md"
POSITION = "position.json"
VERDICT = f"{EVIDENCE}/verdict.json"


def model_digest(files: dict[str, str]) -> str:
    """Covers weights, tokenizer, config and regimes, and no time or cost."""
    return digest_of(
        {name: digest for name, digest in files.items() if "/" not in name and name not in (MANIFEST, CARD)}
    )


@dataclass(frozen=True)
class Bundle:
    folder: Path
    digest: str
    manifest: Manifest

    @cached_property
    def dossier(self) -> Dossier:
        return Dossier(self.folder, self.manifest)

    @property
    def verdict(self) -> Verdict | None:
        """None for the unextended base, which the gates measure others against."""
        return self.dossier.verdict if self.manifest.parent_release_digest else None

    @property
    def rollout(self) -> Rollout:
        sealing = self.dossier.settings.stages.get("seal") if self.verdict else None
        return getattr(sealing, "rollout", None) or Rollout()

    @property
    def registration(self) -> Registration:
        return Registration(
            model_digest=self.manifest.model_digest,
            base=self.manifest.parent_release_digest,
            max_length=self.manifest.position_contract.target.limit,
            passed=self.passed,
        )

    @property
    def passed(self) -> bool:
        return (verdict := self.verdict) is None or verdict.passed


def verify(folder: Path, expected: str | None = None, digest: Callable[[Path], str] = file_digest) -> Bundle:
    """Check a bundle against its manifest, and the manifest against `expected` or a digest for a name."""
    folder = folder.resolve()  # once, so that a promotion cannot move `live` under the reader

    def damaged(name: str, fault: str) -> Refusal:
        return Refusal(f"The release in {folder} is damaged: {name} {fault}.")

    if not (folder / MANIFEST).is_file():
        raise Refusal(f"There is no release in {folder}: {MANIFEST} is missing.")
    found = digest(folder / MANIFEST)
    if found != (expected or _as_digest(folder.name) or found):
        raise damaged(MANIFEST, "has changed")
    manifest = Manifest.read(folder / MANIFEST)
    present = set(list_files(folder)) - {MANIFEST}
    if extra := sorted(present - set(manifest.files)):
        raise damaged(extra[0], "does not belong to it")
    for name, wanted in manifest.files.items():
        if not (folder / name).is_file():
            raise damaged(name, "is missing")
        if digest(folder / name) != wanted:
            raise damaged(name, "has changed")

    bundle = Bundle(folder, found, manifest)
    position, contract = Position.read(folder / POSITION), manifest.position_contract
    if (position.geometry, position.regimes) != (contract.geometry, contract.regimes):
        raise damaged(MANIFEST, f"disagrees with {POSITION}")
    if model_digest(manifest.files) != manifest.model_digest:
        raise damaged(MANIFEST, "names another model than its files make")
    if manifest.parent_release_digest and (fault := broken_link(bundle.dossier)):
        raise damaged(*fault)
    return bundle


def require_outside_releases(path: Path) -> None:
    if any((parent / MANIFEST).exists() for parent in path.resolve().parents):
        raise Refusal(f"{path} is inside a release, which must not change.")


def _as_digest(name: str) -> str | None:
    try:
        return TypeAdapter(Digest).validate_python(name)
    except ValidationError:
        return None
