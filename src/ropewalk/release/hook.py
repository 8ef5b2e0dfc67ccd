"""The project's deploy hook: the program that makes its servers follow the ledger."""

import os
import signal
import subprocess

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.history import Deployment
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.project import Project
from ropewalk.contracts.site import Site, read_site
from ropewalk.release.bundle import MANIFEST
from ropewalk.release.ledger import Ledger

_CALLER = "ROPEWALK_PROJECT"


def deploy(project: Project) -> str | None:
    """Call the hook, if there is one, and return why it failed, if it did.

    Calls take turns, and each deploys what the ledger then says, so the last one is never out of date.
    The ledger is not locked meanwhile: a hook that hangs does not hold up a rollback's switch.
    """
    try:
        site = read_site(project)
        if not site.deploy or os.environ.get(_CALLER) == str(project.root):  # the hook itself rolled back
            return None
        with project.lock("deploy"):
            deployed, error = None, None
            while (ledger := Ledger(project)).routing != deployed:
                deployed = ledger.routing
                Deployment(routing=deployed, error="it has not finished").write(project.deployment)
                Deployment(routing=deployed, error=(error := _call(ledger, site))).write(project.deployment)
            return error
    except Refusal as refusal:
        return str(refusal).rstrip(".")


def _call(ledger: Ledger, site: Site) -> str | None:
    project, live, trial = ledger.project, ledger.routing.live, ledger.routing.trial
    folder = project.releases / (trial.release if trial else live)
    manifest = Manifest.read(folder / MANIFEST)
    serving = [
        str(folder),
        "--max-model-len",
        str(manifest.position_contract.target.limit),
        "--dtype",
        manifest.runtime_contract.cache_dtype,
    ]
    told = {
        "ROPEWALK_RELEASE": folder.name,
        "ROPEWALK_STEP": trial.step if trial else "default",
        "ROPEWALK_LIVE": live,
        _CALLER: str(project.root),
    }
    command = [*map(os.path.expanduser, site.deploy), *serving]
    try:
        process = subprocess.Popen(
            command,
            cwd=project.root,
            env=os.environ | told,
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
        )
    except OSError as cause:
        return f"{site.deploy[0]} cannot be run: {cause.strerror}"
    try:
        code = process.wait(site.deploy_seconds)
    except subprocess.TimeoutExpired:
        return f"it took more than {site.deploy_seconds:g} s"
    finally:
        if process.poll() is None:  # with its children, which could otherwise deploy after a later call
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"it exited with status {code}" if code else None


def hook_fault(ledger: Ledger) -> str | None:
    """Why the servers may not be what the ledger says."""
    project = ledger.project
    if not read_site(project).deploy or all(entry.action == "register" for entry in ledger.entries):
        return None
    last = Deployment.read(project.deployment) if project.deployment.exists() else None
    return last.error if last and last.routing == ledger.routing else "it has not run since the last change"
