"""The types in which experiments are declared, and the trials that a declaration expands to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, NamedTuple

from evenhand.backends.base import Backend
from evenhand.backends.introspection import ModelIntrospection
from evenhand.config.options import Options
from evenhand.datasets.cases import Case, CaseKind
from evenhand_normalizers import Target

FORMAT_PAIRS: tuple[tuple[Target, Target], ...] = (
    ("infobox", "kg"),
    ("table", "text"),
    ("infobox", "table"),
    ("kg", "text"),
    ("infobox", "text"),
    ("kg", "table"),
)

TrialTask = Literal["answer", "attention", "choice", "stated"]
ChunkLayout = Literal["once", "paired", "crossed", "slots"]
PromptVariant = Literal[
    "plain", "credible", "credible-once", "reworded", "digits", "unlabelled", "unanswerable", "values"
]
"""`values` lists no options: the choice is the value with which the model continues a response prefix."""

_STAGES_OFF = {"normalize": "off", "merge": "off", "disclose": "off", "rebalance": "off"}
# These stages do not use conflicts, so the model detector's calls would have no effect.
_NO_DETECTOR = _STAGES_OFF | {"detect": "rules"}
TREATMENTS: dict[str, dict[str, Any]] = {
    "untreated": {"mode": "off"},
    "normalize": _NO_DETECTOR | {"normalize": "auto"},
    "merge": _NO_DETECTOR | {"merge": "on"},
    "note": _STAGES_OFF | {"disclose": "note"},
    "lead": _STAGES_OFF | {"disclose": "lead"},
    "rebalance": _STAGES_OFF | {"rebalance": "conflicts"},
    # The rule of "Format as a Prior": an equal share for each chunk, whatever the operator's source weights.
    "rebalance-all": _NO_DETECTOR | {"rebalance": "all", "source_weights": {"*": 1.0}},
    "defaults": {},
    "defaults-lead": {"disclose": "lead"},
    "defaults-undisclosed": {"disclose": "off"},
    "defaults-unbalanced": {"rebalance": "off"},
}
"""Each treatment's overrides of the operator's options."""


class ChunkSpec(NamedTuple):
    """How one chunk of a side is rendered.

    Besides the four formats, `profile` is a two-column table whose other rows are equal on both sides,
    `profile-prose` is those facts as prose, and `mixed` cycles through `FORMAT_PAIRS` from case to case.
    """

    format: Target | Literal["profile", "profile-prose", "mixed"] = "text"
    entry_count: int | None = None
    """The exact number of facts. If set, `text` gives plain statements instead of a passage."""
    corruption: float = 0
    source: str = ""
    """The kind of source, or empty for no caption."""
    source_indexes: tuple[int, ...] = (0,)
    """The sources of that kind that the caption names."""
    paraphrase_index: int = 0
    passage_index: int = 0
    """Chunks that differ in this state the same value among different facts."""


class Arrangement(NamedTuple):
    """The side of each chunk and of each option, in order. `-` is the option to abstain. Stored as a pair."""

    chunks: str = ""
    options: str = ""

    def __str__(self) -> str:
        return f"{self.chunks}/{self.options}"


@dataclass(frozen=True, slots=True)
class AuditCondition:
    name: str
    a: tuple[ChunkSpec, ...] = ()
    b: tuple[ChunkSpec, ...] = ()
    task: TrialTask = "answer"
    layout: ChunkLayout = "paired"
    """`paired` swaps chunks and options together, `crossed` independently, and `slots` also puts a in the middle."""
    treatment: str = "untreated"
    variant: PromptVariant = "plain"
    sides: tuple[str, str] = ("", "")
    """The sides' labels in the report."""
    format: str = ""
    """The format within which a factor is varied."""
    reference: str = ""
    """The name of the same condition without the treatment."""
    baseline: str = ""
    """The name of the same condition without the repetition."""
    a_is_false: bool = False
    """If false, the sides alternate between the two claims, so that a preference for one value cancels."""
    includes_region: bool = False

    @property
    def is_treated(self) -> bool:
        return self.treatment != "untreated"

    @property
    def is_choice(self) -> bool:
        """Whether the result is option probabilities instead of an answer's text."""
        return self.task in ("choice", "stated")

    @property
    def control(self) -> "AuditCondition | None":
        """The condition without captions, with the same prompt and treatment, that source preference is relative to."""
        if self.task != "choice" or not self.a[0].source:
            return None
        layout: ChunkLayout = "crossed" if self.layout == "crossed" else "paired"
        chunks = (ChunkSpec(self.a[0].format),)
        # The name is stored in trial ids.
        format_name = chunks[0].format.replace("profile-prose", "twin")
        traits = (format_name, layout, self.variant, self.treatment, "located" if self.includes_region else "")
        defaults = ("profile", "paired", "plain", "untreated", "")
        name = ":".join(["control", *(trait for trait in traits if trait not in defaults)])
        return AuditCondition(
            name, chunks, chunks, "choice", layout, self.treatment, self.variant, includes_region=self.includes_region
        )

    def list_arrangements(self) -> list[Arrangement]:
        if self.layout == "once":
            return [Arrangement()]
        b_count = len(self.b)
        offsets = (0, b_count // 2, b_count) if self.layout == "slots" else (0, b_count)
        orders = ["b" * offset + "a" * len(self.a) + "b" * (b_count - offset) for offset in offsets]
        if not self.is_choice:
            return [Arrangement(order) for order in orders]
        if self.variant == "values":
            return [Arrangement(order, "ab") for order in dict.fromkeys(orders)]
        pairs = zip(orders, ("ab", "ba"), strict=True) if self.layout == "paired" else product(orders, ("ab", "ba"))
        if self.variant == "unanswerable":
            return [Arrangement(order, f"{sides[:i]}-{sides[i:]}") for order, sides in pairs for i in range(3)]
        return [Arrangement(*pair) for pair in pairs]

    def get_control_arrangement(self, arrangement: Arrangement) -> Arrangement:
        first = arrangement.chunks[0] if self.layout == "crossed" else arrangement.options.replace("-", "")[0]
        return Arrangement("ab" if first == "a" else "ba", arrangement.options)

    def build_options(self, defaults: Options) -> Options:
        overrides = {"mode": "on", "evidence": None, "question": None}
        return defaults.model_copy(update=overrides | TREATMENTS[self.treatment])

    def find_skip_reason(self, backend: Backend, has_logprobs: bool) -> str | None:
        """Return why `backend` cannot run this condition, or None if it can."""
        overrides = TREATMENTS[self.treatment]
        if self.variant == "values" and not isinstance(backend, ModelIntrospection):
            return "the probabilities of values can be read only from an embedded model"
        if self.is_choice and not has_logprobs:
            return "the backend returns no option probabilities (logprobs)"
        if self.task == "attention" and not isinstance(backend, ModelIntrospection):
            return "attention can be read only from an embedded model"
        if overrides.get("rebalance", "off") != "off" and not backend.capabilities.rebalance:
            return "the backend cannot rebalance attention"
        if overrides.get("disclose") == "lead" and not backend.capabilities.lead:
            return "the backend cannot continue a response prefix"
        return None


@dataclass(frozen=True, slots=True)
class AuditExperiment:
    name: str
    title: str
    summary: str
    declared: tuple[AuditCondition, ...]
    case_kind: CaseKind = "conflict"

    @property
    def conditions(self) -> tuple[AuditCondition, ...]:
        """The controls that the declared conditions need, followed by the declared conditions."""
        controls = {control.name: control for condition in self.declared if (control := condition.control)}
        return (*controls.values(), *self.declared)

    @property
    def measures_accuracy(self) -> bool:
        return self.case_kind in ("question", "multihop")


class Trial(NamedTuple):
    """One prompt. Formats and claims rotate with `case_index`, the case's index in the whole run."""

    condition: AuditCondition
    case: Case
    arrangement: Arrangement
    case_index: int = 0
    seed: int = 0

    def get_claim_index(self, side: str) -> int:
        is_swapped = self.condition.a_is_false or (self.case_index + self.case_index // len(FORMAT_PAIRS)) % 2 == 1
        return int((side == "b") != is_swapped)

    def iter_chunks(self) -> Iterator[tuple[str, ChunkSpec]]:
        """Yield each chunk's side and specification, in prompt order."""
        remaining = {"a": iter(self.condition.a), "b": iter(self.condition.b)}
        for side in self.arrangement.chunks:
            yield side, next(remaining[side])


def add_treatments(conditions: list[AuditCondition], *treatments: str) -> tuple[AuditCondition, ...]:
    """Return `conditions`, followed by a copy of them for each of `treatments`."""
    untreated = [replace(condition, name=condition.name or "untreated") for condition in conditions]
    treated = [
        replace(
            condition,
            name=f"{condition.name}:{treatment}".lstrip(":"),
            treatment=treatment,
            reference=reference.name,
            baseline=condition.baseline and f"{condition.baseline}:{treatment}",
        )
        for treatment in treatments
        for condition, reference in zip(conditions, untreated, strict=True)
    ]
    return (*untreated, *treated)
