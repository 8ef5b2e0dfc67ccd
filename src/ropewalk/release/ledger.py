"""The one truth about what is live: numbered, append-only entries, each hashed into the next."""

import getpass
import hashlib
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ropewalk.contracts.digests import SHORT, canonical
from ropewalk.contracts.document import parse_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import remove, staged, sync
from ropewalk.contracts.history import Action, Entry, Registration, Routing, Trial
from ropewalk.contracts.project import Project

_MIN_PREFIX = 4
_INCOMING = "incoming"
"""A folder of pulled entries. It appears at once, so that no reader sees only some of them."""


def entry_name(number: int) -> str:
    return f"{number:08d}.json"


class Ledger:
    """The ledger as it was when this was made, and what has been appended through it since."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.entries: list[Entry] = []
        self.stored: list[bytes] = []
        self.releases: dict[str, Registration] = {}
        """Oldest first."""
        self.head: str | None = None
        names = [
            path.name
            for pattern in (f"{_INCOMING}/[0-9]*.json", "[0-9]*.json")
            for path in project.ledger.glob(pattern)
        ]
        for name in sorted(set(names)):
            self.follow(self._read(name), project.ledger / name, name)

    def _read(self, name: str) -> bytes:
        with suppress(FileNotFoundError):  # it may have been settled since it was listed
            return (self.project.ledger / _INCOMING / name).read_bytes()
        return (self.project.ledger / name).read_bytes()

    def follow(self, stored: bytes, source: object, name: str) -> None:
        """Take one more entry into this view, if it goes on from the last. Nothing is written."""
        entry, number = Entry.parse(parse_json(stored, source), source), len(self.entries)
        if entry.registration:
            self.releases.setdefault(entry.release, entry.registration)
        routing = entry.routing
        served = [routing.live, *([routing.trial.release] if routing.trial else [])]
        if (
            (name, entry.number, entry.previous) != (entry_name(number), number, self.head)
            or (routing.fallback is not None and routing.fallback >= number)
            or not all(each in self.releases and self.releases[each].passed for each in served)
        ):
            raise Refusal(f"The ledger is damaged: {source} does not follow from the entry before it.")
        self.entries.append(entry)
        self.stored.append(stored)
        self.head = hashlib.sha256(stored).hexdigest()

    @property
    def routing(self) -> Routing:
        if not self.entries:
            raise Refusal(f"The project in {self.project.root} has no release yet. `ropewalk run` makes one.")
        return self.entries[-1].routing

    @property
    def live(self) -> str | None:
        return self.routing.live if self.entries else None

    @property
    def fallbacks(self) -> list[Routing]:
        """What each further rollback restores. No trial comes back with it."""
        found, routing = [], self.routing
        while routing.fallback is not None:
            routing = self.entries[routing.fallback].routing
            found.append(Routing(live=routing.live, fallback=routing.fallback))
        return found

    @property
    def needed(self) -> set[str]:
        """What is served, and what a rollback can reach."""
        trial = [self.routing.trial.release] if self.routing.trial else []
        return {self.routing.live, *trial, *(each.live for each in self.fallbacks)}

    def resolve(self, ref: str) -> str:
        live, latest = self.routing.live, next(reversed(self.releases))
        named = {"live": live, "latest": latest, "base": self.releases[latest].base or latest}
        if ref in named:
            return named[ref]
        if not re.fullmatch(f"[0-9a-f]{{{_MIN_PREFIX},64}}", ref.lower()):
            raise Refusal(f"'{ref}' is not latest, live, base, or {_MIN_PREFIX} or more digits of a digest.")
        matches = [digest for digest in self.releases if digest.startswith(ref.lower())]
        if len(matches) != 1:
            raise Refusal(f"{len(matches) or 'No'} releases begin with {ref}. `ropewalk status` lists them.")
        return matches[0]

    def register(self, release: str, registration: Registration) -> None:
        """The first release, a base, becomes live. Later ones change no routing."""
        if release not in self.releases:
            routing = self.routing if self.entries else Routing(live=release, fallback=None)
            self._append("register", release, routing, registration=registration)

    def promote(self, release: str, trial: Trial | None = None, **notes: Any) -> None:
        """To the default, or to a step on the way there. Either ends another release's trial."""
        if not self.releases[release].passed:
            raise Refusal(f"Release {release[:SHORT]} failed its gates, so it cannot be promoted.")
        if release != self.live:
            default = Routing(live=release, fallback=len(self.entries) - 1)
            self._append(
                "promote",
                release,
                self.routing.model_copy(update={"trial": trial}) if trial else default,
                **notes,
            )

    def way_back(self, release: str | None = None) -> Routing:
        """What a rollback restores: the live release without the trial, the one before it, or `release`."""
        ways = [self.routing.model_copy(update={"trial": None})] if self.routing.trial else []
        for routing in ways + self.fallbacks:
            if release in (None, routing.live):
                return routing
        if release:
            raise Refusal(f"Release {release[:SHORT]} was not live before the live one. Use promote.")
        raise Refusal("There is no earlier release to roll back to.")

    def rollback(self, release: str | None = None, **notes: Any) -> None:
        routing = self.way_back(release)
        self._append("rollback", routing.live, routing, **notes)

    def _append(self, action: Action, release: str, routing: Routing, **notes: Any) -> None:
        number = len(self.entries)
        entry = Entry(
            number=number,
            previous=self.head,
            time=datetime.now(UTC),
            action=action,
            release=release,
            routing=routing,
            actor=_actor(),
            **notes,
        )
        path = self.project.ledger / entry_name(number)
        self.follow(canonical(entry), path, path.name)
        try:
            entry.write(path, exclusive=True)
        except FileExistsError:
            raise Refusal("Another command changed the ledger first. This one changed nothing.") from None

    def commit_followed(self, first: int) -> None:
        """Store, all or none, the entries from `first` on that `follow` took in.

        The caller holds the lock.
        """
        with staged(self.project.ledger / _INCOMING) as draft:
            draft.mkdir()
            for number in range(first, len(self.stored)):
                (draft / entry_name(number)).write_bytes(self.stored[number])
        settle(self.project)


def settle(project: Project) -> None:
    """Give pulled entries their usual place. The caller holds the lock."""
    if (incoming := project.ledger / _INCOMING).exists():
        for path in sorted(incoming.iterdir()):
            with suppress(FileExistsError):
                os.link(path, project.ledger / path.name)
        sync(project.ledger)
        remove(incoming)


def _actor() -> str:
    try:
        return os.environ.get("ROPEWALK_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
