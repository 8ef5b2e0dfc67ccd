"""Projects of very small releases, and faults to put in their way."""

import errno
import os
import sys
from pathlib import Path

from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle
from ropewalk.release.assembly import bundle_base
from ropewalk.release.bundle import verify
from ropewalk.release.ledger import Ledger
from ropewalk.rope.hf import read_geometry

KILLED = 77
_CHANGES = ("os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir", "fsync")


def bundle(folder, number, weights=None):
    """A release with no evidence, as a base is. Its window is 100 × (`number` + 1)."""
    (source := Path(folder, f"source-{number}")).mkdir(parents=True, exist_ok=True)
    (source / "model.safetensors").write_text(weights or f"weights {number}")
    geometry = read_geometry({"rope_type": "default", "rope_theta": 10_000}, 4, 100 * (number + 1))
    bundle_base(
        source, made := Path(folder, f"bundle-{number}"), geometry, "float32", f"model {number}", None
    )
    return made


def stocked(folder, count=4, weights=None):
    """A project, and its releases' digests. The first is live."""
    project = Project(Path(folder, "project"))
    lifecycle.register(project, [[bundle(folder, number, weights)] for number in range(count)])
    return project, list(Ledger(project).releases)


def served(project):
    """The digest behind the `live` link, which must be a whole release."""
    return verify(project.live).digest if project.live.is_symlink() else None


def in_a_child(work):
    """Start `work` in a forked process.

    The function returned waits for its status: 0, or 1 after an error.
    """
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def with_a_fault(work, number, fault):
    """Run `work`, and at its `number`th change to a disk either die, or find the disk full from there on.

    Returns whether it got that far.
    """

    def child():
        seen = 0

        def hook(event, values):
            nonlocal seen
            writes = (
                event == "open" and values[2] & (os.O_WRONLY | os.O_RDWR) and "locks" not in str(values[0])
            )
            if (writes or event in _CHANGES) and not (event == "os.mkdir" and os.path.isdir(values[0])):  # noqa: PTH112
                seen += 1
                if seen >= number and fault == "kill":
                    os._exit(KILLED)
                if seen >= number and event not in ("os.remove", "os.rmdir"):
                    raise OSError(errno.ENOSPC, "No space left on device")

        sync = os.fsync
        os.fsync = lambda descriptor: (sys.audit("fsync"), sync(descriptor))
        sys.addaudithook(hook)
        try:
            work()
        finally:
            if seen >= number:
                os._exit(KILLED)

    status = in_a_child(child)()
    assert status in (0, KILLED)
    return status == KILLED
