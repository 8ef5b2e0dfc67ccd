"""Verification beside plain SHA-256, the switch, and `status` on a long ledger."""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle
from ropewalk.release.assembly import bundle_base
from ropewalk.release.bundle import verify
from ropewalk.release.ledger import Ledger
from ropewalk.rope.hf import read_geometry

BLOCK = 2**20
PEAK = (
    "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "print(r.getrusage(r.RUSAGE_CHILDREN)[2])"
)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def registered(project, name, blocks):
    with tempfile.TemporaryDirectory(dir=project.root) as folder:
        with Path(folder, "model.safetensors").open("wb") as file:
            file.writelines([os.urandom(BLOCK)] * blocks)
        geometry = read_geometry({"rope_type": "default", "rope_theta": 10_000}, 4, 100)
        bundle_base(Path(folder), Path(folder, "bundle"), geometry, "float32", name, None)
        lifecycle.register(project, [[Path(folder, "bundle")]])
    return Ledger(project).resolve("latest")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    blocks = int(parser.parse_args().gigabytes * 1e9 / BLOCK)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        registered(project, "small", 1)
        large, block, digest = registered(project, "large", blocks), os.urandom(BLOCK), hashlib.sha256()
        plain = seconds(lambda: [digest.update(block) for _ in range(blocks)])
        ours = seconds(lambda: verify(project.releases / large))
        print(
            f"verify: {ours:.2f} s, {plain / ours:.0%} of SHA-256's speed in memory "
            f"({blocks * BLOCK / plain / 1e9:.2f} GB/s)"
        )

        def switch():
            with lifecycle.locked(project) as ledger:
                ledger.promote(large)

        print(f"switch: {1000 * seconds(switch):.0f} ms")
        ledger = Ledger(project)
        while len(ledger.entries) < 1000:
            ledger.rollback() if ledger.live == large else ledger.promote(large)
        lifecycle.repair(project)
        command = [sys.executable, "-m", "ropewalk", "-C", folder]
        times = [
            seconds(lambda: subprocess.run([*command, "status"], capture_output=True, check=True))
            for _ in range(7)
        ]
        print(f"status with {len(ledger.entries)} entries: {statistics.median(times):.2f} s")
        for ref in ("base", Ledger(project).entries[0].release):
            # Through a small process, since a child's peak starts at its parent's size.
            peak = subprocess.run(
                [*command[:1], "-c", PEAK, *command, "verify", ref],
                capture_output=True,
                text=True,
                check=True,
            )
            print(
                f"verify's peak, {'large' if ref == 'base' else 'small'} bundle: "
                f"{int(peak.stdout.split()[-1]) / 1024:.0f} MiB"
            )


if __name__ == "__main__":
    main()
