"""The project's deploy hook: the program that makes its servers follow the ledger."""

import os
import subprocess

from ropewalk.contracts.history import Deployment
from ropewalk.contracts.project import Project
from ropewalk.contracts.site import read_site
from ropewalk.release.ledger import Ledger


def deploy(project: Project) -> str | None:
    """Call the hook, if there is one, and return why it failed, if it did.

    Calls take turns, and each deploys what the ledger then says, so the last one is never out of date.
    The ledger is not locked meanwhile: a hook that hangs does not hold up a rollback's switch.
    """
    site = read_site(project)
    if not site.deploy:
        return None
    with project.lock("deploy"):
        ledger = Ledger(project)
        routing, trial = ledger.routing, ledger.routing.trial
        release = trial.release if trial else routing.live
        serving = [
            str(project.releases / release),
            "--max-model-len",
            str(ledger.releases[release].max_length),
        ]
        told = {
            "ROPEWALK_RELEASE": release,
            "ROPEWALK_STEP": trial.step if trial else "default",
            "ROPEWALK_LIVE": routing.live,
        }
        Deployment(routing=routing, error="it has not finished").write(project.deployment)
        try:
            command = [*map(os.path.expanduser, site.deploy), *serving]
            code = subprocess.run(
                command,
                cwd=project.root,
                env=os.environ | told,
                stdin=subprocess.DEVNULL,
                stdout=2,
                timeout=site.deploy_seconds,
            ).returncode
            error = f"it exited with status {code}" if code else None
        except subprocess.TimeoutExpired:
            error = f"it took more than {site.deploy_seconds:g} s"
        except OSError as cause:
            error = f"{site.deploy[0]} cannot be run: {cause.strerror}"
        Deployment(routing=routing, error=error).write(project.deployment)
        return error


def hook_fault(ledger: Ledger) -> str | None:
    """Why the servers may not be what the ledger says."""
    project = ledger.project
    if not read_site(project).deploy or all(entry.action == "register" for entry in ledger.entries):
        return None
    last = Deployment.read(project.deployment) if project.deployment.exists() else None
    return last.error if last and last.routing == ledger.routing else "it has not run since the last change"
