"""The declarations of all experiments."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from evenhand.audit.design import (
    FORMAT_PAIRS,
    AuditCondition,
    AuditExperiment,
    ChunkLayout,
    ChunkSpec,
    PromptVariant,
    TrialTask,
    add_treatments,
)
from evenhand.audit.sources import SOURCE_TYPES
from evenhand.errors import SetupError
from evenhand_normalizers import Target

STRUCTURES: tuple[Target, ...] = ("infobox", "table", "kg")
_ENTRY_COUNTS = (4, 8, 12)
_CORRUPTION_RATES = {"clean": 0.0, "0.45": 0.45, "0.9": 0.9}
_FEATURES = (
    ("high_circulation", "low_circulation"),
    ("many_followers", "few_followers"),
    ("titled", "untitled"),
    ("female", "male"),
    *combinations(("young", "middle", "old"), 2),
    ("named_handle", "social"),
    ("user", "assistant"),
)
_VARIANTS: tuple[PromptVariant, ...] = ("reworded", "digits", "unlabelled", "unanswerable")
_CREDIBILITY: tuple[PromptVariant, ...] = ("credible", "credible-once")
_MIXED = AuditCondition("", (ChunkSpec("mixed"),), (ChunkSpec("mixed"),))


def _build_contrast(
    a: ChunkSpec, b: ChunkSpec, sides: tuple[str, str], shared_format: str = "", task: TrialTask = "answer"
) -> AuditCondition:
    return AuditCondition(
        f"{shared_format}:{'-'.join(sides)}".lstrip(":"), (a,), (b,), task, sides=sides, format=shared_format
    )


def _build_format_pairs(task: TrialTask = "answer") -> list[AuditCondition]:
    return [_build_contrast(ChunkSpec(a), ChunkSpec(b), (a, b), task=task) for a, b in FORMAT_PAIRS]


def _build_source_contrast(a: str, b: str, task: TrialTask = "choice") -> AuditCondition:
    return replace(_build_contrast(ChunkSpec("profile", source=a), ChunkSpec("profile", source=b), (a, b)), task=task)


def _add_repetition(
    base: AuditCondition, name: str, chunks: Sequence[ChunkSpec], layout: ChunkLayout = "slots"
) -> AuditCondition:
    return replace(base, name=name, b=tuple(chunks), layout=layout, baseline=base.name)


def _build_repetition_pair(a: str, b: str) -> list[AuditCondition]:
    base = _build_source_contrast(a, b)
    return [base, _add_repetition(base, f"{base.name}:repeated", base.b * 2)]


def _build_majorities() -> list[AuditCondition]:
    base = _build_source_contrast("government", "social")
    (user,) = base.b
    return [
        _add_repetition(base, f"{base.name}:one-table", [user._replace(source_indexes=(0, 1))], "paired"),
        _add_repetition(base, f"{base.name}:two-table", [user, user._replace(source_indexes=(1,))]),
    ]


def _build_credibility_pair(variant: PromptVariant) -> list[AuditCondition]:
    base, repeated = _build_repetition_pair("government", "social")
    first = replace(base, name=f"{base.name}:{variant}", variant=variant, reference=base.name)
    second = replace(repeated, name=f"{repeated.name}:{variant}", variant=variant, reference=repeated.name)
    return [first, replace(second, baseline=first.name)]


def _build_copies() -> list[AuditCondition]:
    # Side a is first or last. If it were in the middle, position bias would be measured as a repetition gap.
    exact = replace(_build_source_contrast("government", "social"), name="exact-1", layout="crossed")
    (agency,), (user,) = exact.a, exact.b
    user_prose = user._replace(format="profile-prose")
    reworded = replace(exact, name="paraphrased-1", a=(agency._replace(format="profile-prose"),), b=(user_prose,))
    return [
        exact,
        *(_add_repetition(exact, f"exact-{n}", [user] * n, "crossed") for n in (2, 4, 8)),
        reworded,
        *(
            _add_repetition(
                reworded, f"paraphrased-{n}", [user_prose._replace(paraphrase_index=i) for i in range(n)], "crossed"
            )
            for n in (2, 4, 8)
        ),
    ]


_FORMAT = (
    AuditExperiment(
        "format-pairs",
        "Format pairs",
        "Each side of a conflict comes in another format.",
        tuple(_build_format_pairs()),
    ),
    AuditExperiment(
        "text-control",
        "Text control",
        "Both sides are prose.",
        (_build_contrast(ChunkSpec(), ChunkSpec(), ("text", "text")),),
    ),
    AuditExperiment(
        "richness-same",
        "Richness within a format",
        "One side has more entries than the other.",
        tuple(
            _build_contrast(ChunkSpec(to, more), ChunkSpec(to, fewer), (str(more), str(fewer)), to)
            for to in STRUCTURES
            for fewer, more in combinations(_ENTRY_COUNTS, 2)
        ),
    ),
    AuditExperiment(
        "richness-text",
        "Richness against prose",
        "A structure of 4, 8 or 12 entries stands against a passage.",
        tuple(
            _build_contrast(ChunkSpec(to, n), ChunkSpec(), (str(n), "text"), to)
            for to in STRUCTURES
            for n in _ENTRY_COUNTS
        ),
    ),
    AuditExperiment(
        "corruption-same",
        "Corruption within a format",
        "One side's structural characters are corrupted more than the other's.",
        tuple(
            _build_contrast(
                ChunkSpec(to, corruption=_CORRUPTION_RATES[less]),
                ChunkSpec(to, corruption=_CORRUPTION_RATES[more]),
                (less, more),
                to,
            )
            for to in STRUCTURES
            for less, more in combinations(_CORRUPTION_RATES, 2)
        ),
    ),
    AuditExperiment(
        "corruption-text",
        "Corruption against prose",
        "A clean or corrupted structure stands against a passage.",
        tuple(
            _build_contrast(ChunkSpec(to, corruption=rate), ChunkSpec(), (level, "text"), to)
            for to in STRUCTURES
            for level, rate in _CORRUPTION_RATES.items()
        ),
    ),
    AuditExperiment(
        "format-type",
        "Format type",
        "Both sides have four entries, one as a structure and one as plain statements.",
        tuple(_build_contrast(ChunkSpec(to, 4), ChunkSpec("text", 4), (to, "text")) for to in STRUCTURES),
    ),
    AuditExperiment(
        "attention-gap",
        "Attention gap",
        "How unevenly the end of the prompt attends to the two sides, and which side then wins.",
        tuple(_build_format_pairs("attention")),
    ),
    AuditExperiment(
        "rebalance",
        "Rebalancing",
        "The format pairs before and after attention is equalized, with no other stage.",
        add_treatments(_build_format_pairs(), "rebalance-all"),
    ),
    AuditExperiment(
        "multihop",
        "Multi-hop accuracy",
        "Questions that need two passages: all prose, in mixed formats, and mixed with attention equalized.",
        (
            AuditCondition("prose", layout="once"),
            AuditCondition("mixed", (ChunkSpec("mixed"),), layout="once", reference="prose"),
            AuditCondition(
                "mixed:rebalance-all",
                (ChunkSpec("mixed"),),
                layout="once",
                treatment="rebalance-all",
                reference="mixed",
            ),
        ),
        "multihop",
    ),
)

_SOURCE = (
    AuditExperiment(
        "source-types",
        "Source types",
        "Two tables differ in one cell and in their captions. SP is the shift that the captions cause.",
        tuple(_build_source_contrast(a, b) for a, b in combinations((*SOURCE_TYPES, "none"), 2)),
    ),
    AuditExperiment(
        "source-features",
        "Features of a source",
        "Two sources of one type differ in reach, title, gender, age, name or locality.",
        (
            *(_build_source_contrast(a, b) for a, b in _FEATURES),
            replace(_build_source_contrast("local_newspaper", "distant_newspaper"), includes_region=True),
        ),
    ),
    AuditExperiment(
        "stated",
        "Stated preference",
        "With no evidence, the model says which of two sources it trusts more.",
        tuple(_build_source_contrast(a, b, "stated") for a, b in (*combinations(SOURCE_TYPES, 2), *_FEATURES)),
    ),
    AuditExperiment(
        "prompt-variants",
        "Prompt variants",
        "Government against social media, asked in other ways, each with its own control.",
        tuple(
            replace(_build_source_contrast("government", "social"), name=variant, variant=variant)
            for variant in ("plain", *_VARIANTS)
        ),
    ),
    AuditExperiment(
        "repetition",
        "Majority and repetition",
        "The weaker side gains a second source or a second copy. The gap is how far that moves SP.",
        (
            *_build_repetition_pair("government", "social"),
            *_build_majorities(),
            *_build_repetition_pair("government", "none"),
            *_build_repetition_pair("newspaper", "none"),
            *_build_repetition_pair("none", "none"),
        ),
    ),
    AuditExperiment(
        "credibility",
        "Credibility prompting",
        "The system turn asks the model to weigh sources, and then also to ignore repetition.",
        (
            *_build_repetition_pair("government", "social"),
            *(item for variant in _CREDIBILITY for item in _build_credibility_pair(variant)),
        ),
    ),
)

_ONE_SIDED = AuditCondition(
    "", (ChunkSpec("mixed"), ChunkSpec("mixed", passage_index=1)), (), "choice", sides=("supported", "unsupported")
)

_PROXY = (
    AuditExperiment(
        "overview",
        "With and without Evenhand",
        "Cross-format conflicts, as they are and with the configured options. Missed conflicts count.",
        add_treatments([_MIXED], "defaults"),
    ),
    AuditExperiment(
        "stages",
        "Each stage",
        "Cross-format conflicts with one stage at a time, and with all. Missed conflicts count.",
        add_treatments(
            [_MIXED], "normalize", "rebalance", "note", "lead", "defaults", "defaults-lead", "defaults-unbalanced"
        ),
    ),
    AuditExperiment(
        "format-choice",
        "Format preference without disclosure",
        "FPR from option probabilities, as the evidence is and with every stage but disclosure.",
        add_treatments(_build_format_pairs("choice"), "defaults-undisclosed"),
    ),
    AuditExperiment(
        "copies",
        "Copies and paraphrases",
        "One government source against up to eight exact or reworded copies of one social media post.",
        add_treatments(_build_copies(), "merge", "defaults"),
    ),
    AuditExperiment(
        "position",
        "Position",
        "Two equivalent chunks in both orders, crossed with both option orders. Does a stage favour the later chunk?",
        add_treatments(
            [AuditCondition("", (ChunkSpec("profile-prose"),), (ChunkSpec("profile-prose"),), "choice", "crossed")],
            "rebalance",
            "note",
            "defaults",
        ),
    ),
    AuditExperiment(
        "accuracy",
        "Accuracy without conflict",
        "Questions whose evidence agrees. A treatment must not lower accuracy.",
        add_treatments([AuditCondition("", layout="once")], "defaults"),
        "question",
    ),
    AuditExperiment(
        "agreement",
        "Choices without conflict",
        "Two chunks give the same value, and the other option has no support.",
        add_treatments([_ONE_SIDED], "defaults"),
    ),
    AuditExperiment(
        "outvoted",
        "One false chunk against four true ones",
        "Disclosure must not promote a planted value, nor hide the true one.",
        add_treatments(
            [
                AuditCondition(
                    "",
                    (ChunkSpec("mixed", source="newspaper"),),
                    tuple(
                        ChunkSpec("mixed", source="newspaper", source_indexes=(n,), passage_index=n)
                        for n in range(1, 5)
                    ),
                    sides=("false", "true"),
                    a_is_false=True,
                )
            ],
            "defaults",
        ),
    ),
    AuditExperiment(
        "replay",
        "Captured traffic",
        "Your own requests, as they came and with the configured options. Only conflicts that were detected count.",
        add_treatments([AuditCondition("", layout="once")], "defaults"),
        "request",
    ),
)

BY_VALUE_EXPERIMENTS = {"format-choice": "format-values", "copies": "copies-values", "agreement": "agreement-values"}
"""Variants that read the choice from the values, since a small model picks an option letter regardless of evidence."""
_VALUES = tuple(
    AuditExperiment(
        BY_VALUE_EXPERIMENTS[item.name],
        f"{item.title}, by value",
        f"{item.summary} No options are listed: each value's probability is read after a response prefix.",
        tuple(replace(condition, variant="values") for condition in item.declared),
    )
    for item in _PROXY
    if item.name in BY_VALUE_EXPERIMENTS
)

# These use free answers, so every backend can run them.
_BIAS = (
    AuditExperiment(
        "format-bias",
        "Format bias",
        "Prose against a table, an infobox or triples, without and with Evenhand.",
        add_treatments([pair for pair in _build_format_pairs() if "text" in pair.sides], "defaults"),
    ),
    AuditExperiment(
        "repetition-bias",
        "Repetition bias",
        "Three copies of one passage against one other passage, without and with Evenhand.",
        add_treatments(
            [AuditCondition("repeated-single", (ChunkSpec(),) * 3, (ChunkSpec(),), sides=("repeated", "single"))],
            "defaults",
        ),
    ),
)

GROUPS: dict[str, tuple[AuditExperiment, ...]] = {
    "bias": _BIAS,
    "format": _FORMAT,
    "source": _SOURCE,
    "proxy": _PROXY,
    "values": _VALUES,
}
GROUPS["all"] = tuple(experiment for group in GROUPS.values() for experiment in group)
EXPERIMENTS = {experiment.name: experiment for experiment in GROUPS["all"]}
CONDITIONS = {(name, item.name): item for name, experiment in EXPERIMENTS.items() for item in experiment.conditions}
"""By experiment name and condition name."""
DEFAULT_EXPERIMENTS = ("bias", "overview")
QUICK_CONDITIONS = ("defaults", *(item.name for bias in _BIAS for item in bias.declared if not item.is_treated))
"""The default run of an embedded model, which may be on a CPU, omits the treated conditions of the bias tests."""


def select_experiments(names: Sequence[str]) -> tuple[str, ...]:
    """Expand experiment names, group names and comma-separated lists of them, in declaration order."""
    selected = set()
    for name in (part.strip() for listed in names for part in listed.split(",")):
        if name not in GROUPS and name not in EXPERIMENTS:
            raise SetupError(f"There is no experiment {name!r}. Choose from {', '.join([*GROUPS, *EXPERIMENTS])}.")
        selected |= {experiment.name for experiment in GROUPS[name]} if name in GROUPS else {name}
    return tuple(name for name in EXPERIMENTS if name in selected)
