"""The DAG through a real two-node Slurm, started here on loopback."""

import os
import re
import socket
import subprocess
import time
from shutil import which

import psutil
import pytest
import tiny

pytestmark = pytest.mark.slurm

CONFIG = """\
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MinJobAge=3600
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1 RealMemory=8000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
SLOW_STEPS = """\
import os, sys, time
if "SLURM_JOB_ID" in os.environ and "finetune" in sys.orig_argv[-1]:
    sys.addaudithook(lambda name, given: name == "open" and ".jsonl" in str(given[0]) and time.sleep(1))
"""
"""A second for each step, so that the rung outlasts its jobs on any machine."""
QUICK_POLLING = ("--", "--slurm-init-seconds-before-status-checks", "2", "--slurm-status-command", "squeue")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("slurm")
    values = {"host": socket.gethostname().partition(".")[0], "ports": [tiny.free_port() for _ in range(3)]}
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, **values))
    (folder / "munge.key").write_bytes(os.urandom(128))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for name in ("srun", "scontrol"):  # Snakemake's executor takes SLURM_CONF out of a job's environment
        (folder / name).write_text(f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    daemons = [
        subprocess.Popen(["munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files])
    ]
    try:
        tiny.wait_for((folder / "munge.sock").exists, daemons[0])
        for command in (["slurmctld"], ["slurmd", "-N", "n1"], ["slurmd", "-N", "n2"]):
            daemons.append(subprocess.Popen([*command, "-D"], stderr=subprocess.DEVNULL))
        tiny.wait_for(
            lambda: output("sinfo", "--noheader", "--format=%D %t").split() == ["2", "idle"], daemons[1]
        )
        yield
    finally:
        output("scancel", "--me")
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def jobs(stage):
    """The ids of the stage's jobs, past and present."""
    rows = output("squeue", "--noheader", "--states=all", "--format=%i %k").splitlines()
    return [row.split()[0] for row in rows if f"_{stage}_" in row]


def restarts(job):
    return int(re.search(r"Restarts=(\d+)", output("scontrol", "show", "job", job))[1])


def test_a_rung_spans_three_time_limits_and_a_restarted_driver_submits_nothing_twice(
    cluster, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(SLOW_STEPS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    project = tiny.save_project(tmp_path / "project")
    steps = 170
    settings = ["--set", f"ladder=[{{length: 512, steps: {steps}}}]", "--set", "search.rungs=yarn"]
    submitted = [
        *settings,
        "--set",
        "resources={gpu_memory: 0, slurm: {minutes: 2, warning_seconds: 45, cpus: 1}}",
    ]
    driver = subprocess.Popen(tiny.command(project, "run", *submitted, *QUICK_POLLING))
    (job,) = tiny.wait_for(lambda: time.sleep(1) or jobs("finetune-512"), driver)
    tiny.wait_for(lambda: time.sleep(1) or restarts(job), driver)
    for process in [*psutil.Process(driver.pid).children(recursive=True), driver]:
        process.kill()
    driver.wait()

    tiny.cli(project, "run", *submitted, *QUICK_POLLING)
    assert jobs("finetune-512") == [job] and restarts(job) >= 2
    rung = tiny.stage_path(project, "finetune-512", *settings)
    assert tiny.logged_steps(rung) == list(range(steps + 1))
    assert len(tiny.cli_json(project, "status")["releases"]) == 2

    unbroken = tiny.save_project(tmp_path / "unbroken")
    tiny.cli(unbroken, "run", *settings, "--until", "finetune-512")
    folders = (rung, tiny.stage_path(unbroken, "finetune-512", *settings))
    assert len({(each / "out" / "model" / "model.safetensors").read_bytes() for each in folders}) == 1


def test_one_stage_runs_on_two_nodes(cluster, tmp_path):
    project = tiny.save_project(tmp_path / "project")
    resources = "resources={devices: 2, nodes: 2, gpu_memory: 0, slurm: {minutes: 10, cpus: 1}}"
    tiny.cli(project, "run", "--set", resources, "--until", "finetune-384", *QUICK_POLLING)
    for stage in ("search-384", "finetune-384"):
        (job,) = jobs(stage)
        assert "NumNodes=2" in output("scontrol", "show", "job", job)
    assert tiny.logged_steps(tiny.stage_path(project, "finetune-384")) == [0, 1, 2]
