import math

import pytest
import tiny

from ropewalk import Refusal
from ropewalk.contracts.criteria import Gates
from ropewalk.contracts.evidence import (
    Agreement,
    Answer,
    Attachment,
    Cell,
    Evaluation,
    Runtime,
    Serving,
    SuiteScore,
    SuiteScores,
    TextScore,
)
from ropewalk.contracts.results import Backend
from ropewalk.contracts.verdict import Verdict
from ropewalk.evaluate.gates import judge
from ropewalk.rope.hf import read_geometry

GEOMETRY = read_geometry({"rope_type": "default", "rope_theta": 10_000}, 8, 2048)
ZERO = "0" * 64
SERVED = [
    "boundary",
    "cached",
    "chunked",
    "reused_prefix",
    "left_padding",
    "right_padding",
    "batched",
    "export",
    "export_phases",
]


def answers(right, task="passkey", guessed=0):
    return [
        Answer(
            document=ZERO, task=task, depth=0, distance=8192, correct=n < right, loss=0, control=n < guessed
        )
        for n in range(10)
    ]


def texts(*ratios):
    return [
        TextScore(document=f"{n:064}", loss=3 + math.log(ratio), tokens=9) for n, ratio in enumerate(ratios)
    ]


def cell(length, ratio=1.0, found=10, traced=10, guessed=0, spread=(1,)):
    scores = texts(*(ratio * each for each in spread))
    surface = answers(traced, "tracing", guessed)
    return Cell(
        length=length,
        loss=3 + math.log(ratio),
        tokens=9,
        texts=scores,
        passkeys=answers(found, guessed=guessed),
        surface=surface,
    )


def serving(**divergences):
    found = {name: divergences.get(name, 1e-7) for name in SERVED}
    profile = Runtime(
        length=8192, first_token_seconds=2, prefill_rate=4000, token_seconds=0.1, peak_gib=3, kv_gib=1
    )
    agreements = [
        Agreement(name=name, length=2049, divergence=each) for name, each in found.items() if each is not None
    ]
    return Serving(model_digest=ZERO, device="cpu", agreements=agreements, profile=[profile])


def suite(*documents, **more):
    score = SuiteScore(value=sum(documents) / len(documents), documents=documents, **more)
    return SuiteScores(model_digest=ZERO, harness="", scores={"quiz/acc": score})


def verdict(short=None, long=None, exported=None, start_tokens=0, base=None, gates=None, **changes):
    short, long, exported = short or cell(2048), long or cell(8192), exported or cell(2048)
    backend = Backend(device="cpu", attention="sdpa", precision="float32", torch="", transformers="")
    baseline = Evaluation(
        model_digest=ZERO,
        split="test",
        items_digest=ZERO,
        backend=backend,
        routed=(cell(2048, found=0), cell(8192)),
        alone={},
        leaked={"a.txt": 0.1},
    ).model_copy(update=base)
    measured = {
        "routed": (short, long),
        "alone": {2048: (short,), 8192: (exported, long)},
        "serving": serving(),
    }
    position = tiny.two_regimes(GEOMETRY, 2048, 8192, start_tokens=start_tokens)
    return judge(baseline, baseline.model_copy(update=measured | changes), position, Gates(**gates or {}))


def test_just_inside_every_default_gate_passes():
    result = verdict(cell(2048, 1.049, 8, guessed=2), cell(8192, 1.099, 8, traced=0), cell(2048, 1.149, 8))
    assert (result.passed, result.exportable) == (True, (2048, 8192))
    assert result.weighted_score == pytest.approx((0.8 + 0.5) / 2)


BOTH = (2048, 8192)
HELMET = Attachment(suite="helmet", model_digest=ZERO, metrics={"recall": 61})


@pytest.mark.parametrize(
    ("defect", "failure", "exportable"),
    [
        ({"short": cell(2048, 1.051)}, "short_perplexity at 2k is 1.051, and must be at most 1.05", BOTH),
        ({"long": cell(8192, 1.101)}, "long_perplexity at 8k is 1.101, and must be at most 1.1", (2048,)),
        (
            {"short": cell(2048, found=7)},
            "passkey_accuracy at 2k is 0.700, and must be at least 0.8",
            (8192,),
        ),
        ({"long": cell(8192, found=7)}, "passkey_accuracy at 8k is 0.700, and must be at least 0.8", (2048,)),
        ({"exported": cell(2048, 1.151)}, "exported_short_perplexity at 2k under the 8k map alone", (2048,)),
        ({"exported": cell(2048, 1.151), "start_tokens": 4}, "boundary_perplexity at 2k is 1.151", (2048,)),
        ({"long": cell(8192, math.nan)}, "long_perplexity at 8k is missing or not finite", ()),
        (
            {"base": {"routed": (cell(2048), cell(8192, math.inf))}},
            "long_perplexity at 8k is missing",
            (2048,),
        ),
        (
            {"short": cell(2048, traced=5), "base": {"routed": (cell(2048), cell(8192))}},
            "short_task_regression at 2k is 0.250",
            BOTH,
        ),
        ({"long": cell(8192, guessed=3)}, "control_accuracy at 8k is 0.300, and must be at most 0.2", BOTH),
        ({"base": {"leaked": {"a.txt": 0, "b.txt": 0.6}}}, "leakage of b.txt is 0.600", ()),
        (
            {"base": {"other": texts(1)}, "other": texts(1.2)},
            "forgetting is 1.200, and must be at most 1.1",
            BOTH,
        ),
        ({"serving": serving(chunked=2e-4)}, "chunked at 2049 is 2.0e-04, and must be at most 0.0001", BOTH),
        ({"serving": serving(cached=None)}, "cached is missing or not finite", BOTH),
        ({"serving": serving(export_phases=2e-5)}, "export_phases at 2049 is 2.0e-05", ()),
        (
            {"gates": {"runtime": {"8k": {"prefill_rate": 5000, "kv_gib": 1}}}},
            "prefill_rate at 8k is 4000.000, and must be at least 5000",
            BOTH,
        ),
        ({"gates": {"runtime": {"8k": {"token_seconds": 0.05}}}}, "token_seconds at 8k is 0.100", BOTH),
        (
            {"gates": {"scores": {"tracing@8k": 0.5}}, "long": cell(8192, traced=4)},
            "score of tracing@8k is 0.400",
            BOTH,
        ),
        ({"gates": {"scores": {"helmet/recall": 60}}}, "score of helmet/recall is missing", BOTH),
        (
            {"gates": {"scores": {"helmet/recall": 62}}, "attachments": [HELMET]},
            "score of helmet/recall is 61.000",
            BOTH,
        ),
        (
            {"attachments": [HELMET.model_copy(update={"model_digest": "1" * 64})]},
            "the results of helmet are for model 1111",
            BOTH,
        ),
        (
            {"gates": {"suite_regression": 0.1}, "base": {"suites": suite(1, 1)}, "suites": suite(1, 0)},
            "suite_regression of quiz/acc is 0.500",
            BOTH,
        ),
        (
            {
                "gates": {"suite_regression": 0.1},
                "base": {"suites": suite(5, higher_is_better=False)},
                "suites": suite(6),
            },
            "suite_regression of quiz/acc is 1.000",
            BOTH,
        ),
        (
            {"gates": {"effective_length": {"tracing": "8k"}}, "long": cell(8192, traced=8)},
            "effective_length of tracing is 2048",
            BOTH,
        ),
        (
            {
                "gates": {"weights": {"passkey": 1, "tracing@8k": 3}, "weighted_score": 0.5},
                "long": cell(8192, traced=3),
            },
            "weighted_score is 0.475",
            BOTH,
        ),
        ({"gates": {"weights": {"helmet/recall": 1}}}, "weighted_score of helmet/recall is missing", BOTH),
        ({"split": "dev"}, "it was measured on the dev split", BOTH),
    ],
)
def test_each_defect_fails_its_own_gate(defect, failure, exportable, tmp_path):
    verdict(**defect).write(tmp_path / "verdict.json")
    result = Verdict.read(tmp_path / "verdict.json")
    assert not result.passed and result.failures[0].startswith(failure)
    assert result.exportable == exportable


@pytest.mark.parametrize(("groups", "passed"), [(8, True), (10, False)])
def test_from_ten_groups_on_the_interval_s_worse_end_is_judged(groups, passed):
    even, uneven = [1] * groups, [1.1, 1 / 1.1] * (groups // 2)
    short, long = cell(2048, 1.02, spread=uneven), cell(8192, spread=even)
    result = verdict(short, long, cell(2048, spread=even), base={"routed": (cell(2048, spread=even), long)})
    check = result.checks[0]
    assert (result.passed, check.value, check.groups) == (passed, pytest.approx(1.02), groups)
    assert check.interval is None if passed else check.interval[0] < 1 and "(95%: 0.9" in result.failures[0]


def test_effective_lengths_need_the_floor_and_a_rebound_is_not_stable():
    weak = {"routed": (cell(2048, traced=1), cell(8192, traced=0))}
    assert verdict(cell(2048, traced=4), cell(8192, traced=4), base=weak).effective["tracing"].pointwise == 0
    near = cell(8192).model_copy(
        update={
            "surface": tuple(each.model_copy(update={"distance": 900}) for each in answers(10, "tracing"))
        }
    )
    assert verdict(long=near).effective["tracing"].pointwise == 2048
    rebound = verdict(cell(2048, traced=8), cell(8192, traced=9)).effective["tracing"]
    assert (rebound.threshold, rebound.pointwise, rebound.stable) == (0.85, 8192, 0)


def test_a_map_with_start_tokens_need_not_pass_alone_and_is_never_exportable():
    result = verdict(exported=cell(2048, found=0), start_tokens=4, serving=serving(export=None))
    assert (result.passed, result.exportable) == (True, (2048,))


def test_measurements_on_other_items_are_refused():
    with pytest.raises(Refusal, match="same items"):
        verdict(items_digest="1" * 64)
