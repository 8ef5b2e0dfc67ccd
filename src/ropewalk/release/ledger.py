"""The one truth about what is live: numbered, append-only entries, each hashed into the next."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ropewalk.contracts.digests import SHORT, canonical, file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.history import Entry, Registration, Routing
from ropewalk.contracts.project import Project

_MIN_PREFIX = 4


class Ledger:
    """The ledger as it was when this was made, and what has been appended through it since."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.entries: list[Entry] = []
        self.head: str | None = None
        for number, path in enumerate(sorted(project.ledger.glob("[0-9]*.json"))):
            entry = Entry.read(path)
            if (path, entry.number, entry.previous) != (self._path(number), number, self.head):
                raise Refusal(f"The ledger is damaged: {path} does not follow from the entry before it.")
            self.entries.append(entry)
            self.head = file_digest(path)

    def _path(self, number: int) -> Path:
        return self.project.ledger / f"{number:08d}.json"

    @property
    def releases(self) -> dict[str, Registration]:
        """Oldest first."""
        return {entry.release: entry.registration for entry in self.entries if entry.registration}

    @property
    def live(self) -> str | None:
        return self.entries[-1].routing.live if self.entries else None

    def resolve(self, ref: str) -> str:
        releases = self.releases
        if not self.live:
            raise Refusal(f"The project in {self.project.root} has no release yet. `ropewalk run` makes one.")
        latest = list(releases)[-1]
        named = {"live": self.live, "latest": latest, "base": releases[latest].base or latest}
        if ref in named:
            return named[ref]
        if not re.fullmatch(f"[0-9a-f]{{{_MIN_PREFIX},64}}", ref.lower()):
            raise Refusal(f"'{ref}' is not latest, live, base, or {_MIN_PREFIX} or more digits of a digest.")
        matches = [digest for digest in releases if digest.startswith(ref.lower())]
        if len(matches) != 1:
            raise Refusal(f"{len(matches) or 'No'} releases begin with {ref}. `ropewalk status` lists them.")
        return matches[0]

    def register(self, release: str, registration: Registration) -> None:
        """The first release, a base, becomes live. Later ones change no routing."""
        if release not in self.releases:
            routing = self.entries[-1].routing if self.entries else Routing(live=release, fallback=None)
            self._append("register", release, routing, registration)

    def promote(self, release: str) -> None:
        if not self.releases[release].passed:
            raise Refusal(f"Release {release[:SHORT]} failed its gates, so it cannot be promoted.")
        if release != self.live:
            self._append("promote", release, Routing(live=release, fallback=len(self.entries) - 1))

    @property
    def fallback(self) -> Routing:
        """The routing before the last promotion that has not been rolled back."""
        number = self.entries[-1].routing.fallback if self.entries else None
        if number is None:
            raise Refusal("There is no earlier release to roll back to.")
        return self.entries[number].routing

    def rollback(self) -> None:
        self._append("rollback", self.fallback.live, self.fallback)

    def _append(
        self,
        action: Literal["register", "promote", "rollback"],
        release: str,
        routing: Routing,
        registration: Registration | None = None,
    ) -> None:
        entry = Entry(
            number=len(self.entries),
            previous=self.head,
            time=datetime.now(UTC),
            action=action,
            release=release,
            registration=registration,
            routing=routing,
        )
        try:
            entry.write(self._path(entry.number), exclusive=True)
        except FileExistsError:
            raise Refusal("Another command changed the ledger first. This one changed nothing.") from None
        self.entries.append(entry)
        self.head = hashlib.sha256(canonical(entry)).hexdigest()
