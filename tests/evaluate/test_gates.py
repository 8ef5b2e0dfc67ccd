import math

import pytest
import tiny

from ropewalk import Refusal
from ropewalk.contracts.criteria import Gates
from ropewalk.contracts.evidence import Cell, Evaluation
from ropewalk.contracts.results import Backend, Passkey
from ropewalk.contracts.verdict import Verdict
from ropewalk.evaluate.gates import judge
from ropewalk.rope.hf import read_geometry

GEOMETRY = read_geometry({"rope_type": "default", "rope_theta": 10_000}, 8, 2048)
ZERO = "0" * 64


def cell(length, ratio=1.0, found=10):
    passkeys = [Passkey(document=ZERO, depth=0, distance=1, correct=n < found, loss=0) for n in range(10)]
    return Cell(length=length, loss=3 + math.log(ratio), tokens=1, passkeys=passkeys)


def verdict(short=None, long=None, exported=None, start_tokens=0, base=None, **changes):
    short, long, exported = short or cell(2048), long or cell(8192), exported or cell(2048)
    backend = Backend(device="cpu", attention="sdpa", precision="float32", torch="", transformers="")
    baseline = Evaluation(
        model_digest=ZERO,
        split="test",
        items_digest=ZERO,
        backend=backend,
        routed=(cell(2048), base or cell(8192)),
        alone={},
    )
    measured = {"routed": (short, long), "alone": {2048: (short,), 8192: (exported, long)}}
    position = tiny.two_regimes(GEOMETRY, 2048, 8192, start_tokens=start_tokens)
    return judge(baseline, baseline.model_copy(update=measured | changes), position, Gates())


def test_just_inside_every_default_gate_passes():
    result = verdict(cell(2048, 1.049, 8), cell(8192, 1.099, 8), cell(2048, 1.149, 8))
    assert (result.passed, result.exportable) == (True, (2048, 8192))


@pytest.mark.parametrize(
    ("defect", "failure", "exportable"),
    [
        (
            {"short": cell(2048, 1.051)},
            "short_perplexity at 2k is 1.051, and must be at most 1.05",
            (2048, 8192),
        ),
        ({"long": cell(8192, 1.101)}, "long_perplexity at 8k is 1.101, and must be at most 1.1", (2048,)),
        (
            {"short": cell(2048, found=7)},
            "passkey_accuracy at 2k is 0.700, and must be at least 0.8",
            (8192,),
        ),
        ({"long": cell(8192, found=7)}, "passkey_accuracy at 8k is 0.700, and must be at least 0.8", (2048,)),
        ({"exported": cell(2048, 1.151)}, "exported_short_perplexity at 2k under the 8k map alone", (2048,)),
        ({"long": cell(8192, math.nan)}, "long_perplexity at 8k is nan", (2048,)),
        ({"base": cell(8192, math.inf)}, "long_perplexity at 8k is 0.000", (2048,)),
        ({"split": "dev"}, "it was measured on the dev split", (2048, 8192)),
    ],
)
def test_each_defect_fails_its_own_gate(defect, failure, exportable, tmp_path):
    verdict(**defect).write(tmp_path / "verdict.json")
    result = Verdict.read(tmp_path / "verdict.json")
    assert not result.passed and result.failures[0].startswith(failure)
    assert result.exportable == exportable


def test_a_map_with_start_tokens_need_not_pass_alone_and_is_never_exportable():
    result = verdict(exported=cell(2048, 2.0), start_tokens=4)
    assert (result.passed, result.exportable) == (True, (2048,))


def test_measurements_on_other_items_are_refused():
    with pytest.raises(Refusal, match="same items"):
        verdict(items_digest="1" * 64)
