"""Signatures, with OpenSSF model-signing and a local key.

What is signed is the manifest. It holds the SHA-256 of every other file, so no byte is hashed twice.
"""

import os
from contextlib import suppress
from copy import copy
from pathlib import Path

from ropewalk.contracts.digests import SHORT, file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import staged
from ropewalk.contracts.project import Project
from ropewalk.contracts.site import read_site, site_path
from ropewalk.release.bundle import MANIFEST, Bundle


def sign(project: Project, bundle: Bundle, key: Path) -> Path:
    """Returns the signature's path. Each key's signature has a file of its own."""
    from model_signing import signing

    try:
        signer = signing.Config().use_elliptic_key_signer(
            private_key=key, password=os.environ.get("ROPEWALK_KEY_PASSWORD")
        )
    except (OSError, TypeError, ValueError, AttributeError) as error:
        raise Refusal(
            f"Cannot sign with {key}, which must be a private elliptic-curve key in PEM: {error}"
        ) from None
    path = project.attestations / bundle.digest / f"{file_digest(key)[:SHORT]}.sig"
    with staged(path) as draft:
        signer.sign(bundle.folder / MANIFEST, draft)
    return path


def require_trusted(project: Project, bundle: Bundle, signatures: Path | None = None) -> bool:
    """Refuses the bundle if the project trusts a key that did not sign it. Returns whether it trusts one."""
    if not (name := read_site(project).trusted_key):
        return False
    from model_signing import verifying

    key = site_path(project, name)
    try:
        verifier = verifying.Config().use_elliptic_key_verifier(public_key=key)
    except (OSError, ValueError, AttributeError) as error:
        raise Refusal(f"The trusted key {key} is not a public elliptic-curve key in PEM: {error}") from None
    for signature in (signatures or project.attestations / bundle.digest).glob("*.sig"):
        with suppress(Exception):  # another key's, or damaged; the errors share no class
            copy(verifier).verify(bundle.folder / MANIFEST, signature)
            return True
    raise Refusal(f"Release {bundle.digest[:SHORT]} is not signed by the trusted key {key.name}.")
