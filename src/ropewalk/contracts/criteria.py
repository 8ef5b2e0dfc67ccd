"""What a recipe has measured, and what it demands of the measurements."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ropewalk.contracts.document import Strict
from ropewalk.contracts.lengths import Length
from ropewalk.contracts.settings import Name, Names, Precision, Share

Task = Literal[
    "passkey", "needle", "multi_key", "multi_value", "multi_query", "tracing", "aggregation", "latent"
]
Distractor = Literal["none", "lexical", "contradictory", "reordered"]
TASKS: tuple[Task, ...] = get_args(Task)
DISTRACTORS: tuple[Distractor, ...] = get_args(Distractor)
DEPTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
SURFACE = len(TASKS) * len(DISTRACTORS) * len(DEPTHS)
"""The cells at one length."""
OWN = "own"
"""The task that a user's own questions make."""
MeasuredSplit = Literal["test", "dev"]


class Suite(Strict):
    """A task or group of lm-evaluation-harness."""

    task: Name
    """Its name there, or the path of a task's YAML file."""
    shots: NonNegativeInt | None = None
    limit: PositiveInt | None = None
    """The most documents of each task."""

    @property
    def is_file(self) -> bool:
        return is_task_file(self.task)


def is_task_file(name: Any) -> bool:
    return isinstance(name, str) and name.lower().endswith((".yaml", ".yml"))


_PAPER = {"arc_challenge": 25, "hellaswag": 10, "mmlu": 5, "truthfulqa_mc2": 0}
"""LongRoPE's short-context benchmarks, with their shots."""


def _suites(value: Any) -> Any:
    found: list[Any] = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if each == "paper":
            found += [{"task": task, "shots": shots} for task, shots in _PAPER.items()]
        else:
            found.append({"task": each} if isinstance(each, str) else each)
    return found


class Measuring(Strict):
    split: MeasuredSplit = "test"
    """Use dev while tuning. Only a release that was measured on test can pass."""
    documents: PositiveInt = 10
    """Sequences for perplexity, and haystacks at each length. An interval needs ten source documents."""
    passkeys: PositiveInt = 15
    """Plain passkeys at each length below the target, spread evenly over depths."""
    target_passkeys: PositiveInt = 30
    minutes: NonNegativeFloat = 2
    """For the surface, at each length and for each model, on reference hardware. 0 leaves it out."""
    chat: bool = True
    """Ask through the tokenizer's chat template, if it has one."""
    questions: Name | None = None
    """A JSONL file of your own: `prompt`, `answer`, `group`, and optionally `evidence`."""
    other_corpus: Names = ()
    """Text from outside the training domain, on which forgetting is measured."""
    suites: Annotated[
        tuple[Suite, ...], BeforeValidator(_suites, json_schema_input_type=Name | Suite | list[Name | Suite])
    ] = ()
    """Tasks of lm-evaluation-harness. `paper` stands for LongRoPE's four."""
    attachments: Names = ()
    """Files of results that another harness measured on an export."""
    serving_length: Length | None = None
    """Checks that need a KV cache run up to this length. By default the target, and at most 32k."""


class RuntimeLimits(Strict):
    first_token_seconds: PositiveFloat | None = None
    prefill_rate: PositiveFloat | None = None
    """The fewest tokens a second."""
    token_seconds: PositiveFloat | None = None
    peak_gib: PositiveFloat | None = None
    kv_gib: PositiveFloat | None = None


class Gates(Strict):
    """Every one is a hard constraint. Only `weights` combine figures."""

    short_perplexity: PositiveFloat = 1.05
    """The highest ratio to the base's perplexity, within the base's window."""
    long_perplexity: PositiveFloat = 1.10
    """The highest ratio at each longer length. The base reads the same tokens in sliding windows."""
    passkey_accuracy: Share = 0.8
    """The lowest accuracy at each length."""
    exported_short_perplexity: PositiveFloat = 1.15
    """`short_perplexity` for one map that serves every length, as in an export."""
    boundary_perplexity: PositiveFloat = 1.15
    """The highest ratio at a regime's limit under the next regime's map, which one more token gets."""
    forgetting: PositiveFloat = 1.10
    """The highest ratio on `evaluation.other_corpus`."""
    short_task_regression: Share = 0.2
    """The most accuracy that may be lost to the base, over all tasks within its window."""
    suite_regression: NonNegativeFloat | None = None
    """The most that any figure of `evaluation.suites` may fall below the base's."""
    control_accuracy: Share = 0.2
    """The highest accuracy with the evidence removed."""
    leakage: Share = 0.5
    """The most of any measured text that may also stand in the train or search split."""
    divergence: PositiveFloat | None = None
    """The highest mean KL divergence between two ways to compute one request: by default 1e-4 in float32,
    and 0.02 in bfloat16."""
    scores: dict[Name, float] = {}  # noqa: RUF012
    """The lowest value of named scores, such as `tracing`, `own@8k` or `helmet/recall`."""
    effective_length: dict[Name, Length] = {}  # noqa: RUF012
    """By task: the shortest prefix-stable effective length."""
    retention: Share = 0.85
    """A length is effective if it keeps this share of the base's score within its window, and reaches
    `floor`."""
    floor: Annotated[float, Field(gt=0, le=1)] = 0.5
    runtime: dict[Length, RuntimeLimits] = {}  # noqa: RUF012
    weights: dict[Name, PositiveFloat] = {}  # noqa: RUF012
    """Of named scores, in the weighted score. By default every task counts equally."""
    weighted_score: float = 0
    """The lowest weighted score."""

    def tolerance(self, agreement: str, precision: Precision) -> float:
        if agreement == "export_phases":  # a relative error of float32 frequencies
            return 1e-5
        return self.divergence or {"float32": 1e-4, "bfloat16": 0.02}[precision]
