"""A stage whose results change must get a new version, or users would keep its old results.

After raising a version in contracts/jobs.py, store the new run with:

    ROPEWALK_STORE_RUN=1 pytest tests/workflow/test_versions.py
"""

import json
import os
from pathlib import Path

import pytest

from ropewalk.contracts.jobs import VERSIONS

STORED = Path(__file__).with_name("stored_run.json")
# What differs between machines and library versions, and what other tests pin.
IGNORED = {
    "backend",
    "implementation_source",
    "files",
    "settings",
    "gates",
    "frequencies",
    "profile",
    "divergence",
}


def leaves(value, name=""):
    if isinstance(value, dict):
        keys = (key for key in value if key not in IGNORED and not key.endswith(("sha256", "_digest")))
        return [leaf for key in keys for leaf in leaves(value[key], key)]
    if isinstance(value, list):
        value = value[:8] if name == "surface" else value
        return [leaf for each in value for leaf in leaves(each, name)]
    return [round(value, 5) if isinstance(value, float) else value[:12] if isinstance(value, str) else value]


def behaviour(project, kind):
    """The values in every product that Ropewalk itself writes, over all stages of a kind."""
    found = []
    for record in sorted(project.glob(".ropewalk/stages/*/*/stage.json")):
        if json.loads(record.read_text())["job"]["spec"]["kind"] == kind:
            products = [*record.parent.glob("out/*.json"), *record.parent.glob("out/model/ropewalk.json")]
            for path in sorted(products):
                content = json.loads(path.read_text())
                if path.name == "config.json":
                    found += leaves(content["rope_parameters"])
                elif kind == "gate":  # its other products only join the measurements
                    found += [[each["gate"], each["passed"]] for each in content.get("checks", ())]
                elif not path.name.startswith(("tokenizer", "generation", "search")):
                    found += leaves(content)
    return found


@pytest.mark.parametrize(
    "kind", sorted(VERSIONS.keys() - {"check", "register", "pin", "precision", "workload", "suites"})
)  # the first two have no products, and this run has none of the others
def test_behaviour_changes_only_with_the_version(finished, kind):
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    version, found = VERSIONS[kind], behaviour(finished, kind)
    if os.environ.get("ROPEWALK_STORE_RUN") and stored.get(kind, {}).get("version") != version:
        stored[kind] = {"version": version, "values": found}
        STORED.write_text(
            "{\n" + ",\n".join(f'"{key}": {json.dumps(stored[key])}' for key in sorted(stored)) + "\n}\n"
        )
    assert found and stored[kind]["version"] == version
    assert found == [
        pytest.approx(each, rel=1e-3) if isinstance(each, float) else each for each in stored[kind]["values"]
    ]
