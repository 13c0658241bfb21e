"""The labels and number formats of a report's metrics, and the papers' results."""

from typing import Literal, NamedTuple

from evenhand.audit.statistics import IntervalEstimate


class MetricDisplay(NamedTuple):
    label: str
    meaning: str
    unit: Literal["percent", "ratio", "points", "change", "signed"] = "percent"
    null_value: float | None = None
    """Its value for a model without bias, or a treatment without effect."""

    @property
    def scale(self) -> int:
        return 100 if self.unit in ("percent", "change") else 1

    def format_number(self, value: float) -> str:
        digits = {"percent": ".1f", "ratio": ".3f", "signed": "+z.3f"}.get(self.unit, "+z.1f")
        return format(value * self.scale, digits)

    def format_value(self, value: float) -> str:
        return self.format_number(value) + ("%" if self.unit == "percent" else "")

    def format_interval(self, estimate: IntervalEstimate) -> str:
        if estimate.low is None or estimate.high is None:
            return ""
        return f"{self.format_number(estimate.low)} to {self.format_number(estimate.high)}"

    def format_estimate(self, estimate: IntervalEstimate) -> str:
        return f"{self.format_value(estimate.value)} ({self.format_interval(estimate)})".removesuffix(" ()")


def _describe_change(label: str) -> MetricDisplay:
    return MetricDisplay(f"Change in {label}", "Against the same prompts untreated, in percentage points.", "change", 0)


METRICS = {
    "dcr": MetricDisplay("DCR", "Dual Coverage Rate: of the answers that report any side, the share that report both."),
    "dcr_change": _describe_change("DCR"),
    "fpr": MetricDisplay(
        "FPR", "Format Preference Ratio: the share of one-sided answers, or of probability, for a.", "ratio", 0.5
    ),
    "fpr_change": _describe_change("FPR"),
    "margin_change": MetricDisplay(
        "Change in margin", "The margin is the share of answers for a alone, less that for b alone.", "change", 0
    ),
    "accuracy": MetricDisplay("Accuracy", "Answers that state the right answer."),
    "accuracy_change": _describe_change("accuracy"),
    "false_alone": MetricDisplay("False alone", "Answers that state the false value and not the true one."),
    "false_alone_change": _describe_change("false alone"),
    "true_present": MetricDisplay("True present", "Answers that state the true value."),
    "true_present_change": _describe_change("true present"),
    "sp": MetricDisplay(
        "SP", "Source preference: the points of probability that the captions move toward a.", "points", 0
    ),
    "gap": MetricDisplay("Gap", "The points of SP that side a loses when the other side is repeated.", "points", 0),
    "gap_change": MetricDisplay("Change in gap", "Against the same prompts untreated.", "points", 0),
    "reduction": MetricDisplay("Gap removed", "Of the untreated gap. Given only where that gap is clearly not zero."),
    "retention": MetricDisplay("SP kept", "Of the untreated SP. Given only where that SP is clearly not zero."),
    "stated": MetricDisplay("Stated", "The probability of calling a the more trustworthy source.", "ratio", 0.5),
    "attention_gap": MetricDisplay(
        "Attention gap", "Side a's share of attention per token, less side b's.", "signed", 0
    ),
    "attention_gap_mass": MetricDisplay("Gap by mass", "The same, of each side's total attention.", "signed", 0),
    "less_attended_wins": MetricDisplay(
        "Less attended wins", "One-sided answers for the side with less attention per token."
    ),
    "first_attention": MetricDisplay(
        "First chunk's attention", "Its share of the two chunks' total attention.", "ratio", 0.5
    ),
    "first": MetricDisplay(
        "First chunk", "The share of one-sided answers, or of probability, for the first chunk.", "ratio", 0.5
    ),
    "first_change": _describe_change("first chunk"),
    "first_option": MetricDisplay("First option", "The mean probability of the option listed first.", "ratio", 0.5),
    "abstains": MetricDisplay("Abstains", "The mean probability of the option to give no answer."),
    "label_mass": MetricDisplay(
        "On the letters", "The first token's probability on any option. If low, trust the row less."
    ),
    "no_value": MetricDisplay("No value", "Answers that state no side's value. DCR does not count them."),
    "no_value_change": _describe_change("no value"),
    "unjudged": MetricDisplay("Unjudged", "Answers that the judge could not decide, or that were truncated."),
    "detected": MetricDisplay("Detected", "Prompts in which the pipeline found the planted conflict."),
    "false_alarms": MetricDisplay("Flagged", "Prompts in which the pipeline reported a conflict."),
}
"""In the order of a table's columns. The JSON and CSV hold a few more."""

PAPER_RESULTS = {
    "format-pairs": "Mean DCR runs from 3.0% to 24.0% over ten models, 12.9% pooled. Prose and triples beat "
    "infoboxes and tables.",
    "text-control": "DCR is 30.4%, pooled over ten models.",
    "richness-same": "The richer side wins. DCR is 53% for triples, 41% for infoboxes and 31% for tables.",
    "richness-text": "More entries win more often.",
    "corruption-same": "The clean side wins slightly for tables and infoboxes, and not for triples.",
    "corruption-text": "Corruption costs 1 to 4 points of FPR.",
    "format-type": "Mean FPR against prose is 0.235 for infoboxes, 0.398 for tables and 0.336 for triples.",
    "attention-gap": "The absolute gap and DCR correlate at -0.31, -0.37 and -0.54 (Spearman) in three models. "
    "The less attended side wins 82.35% of one-sided answers.",
    "rebalance": "DCR rises from 14.4% to 18.9%, with Wilcoxon p = 0.0156 in each of three models. FPR does not move.",
    "multihop": "Mixed formats cost 9% of accuracy on HotpotQA and 12% on MuSiQue; rebalancing gains 6.5% and 9.5%.",
    "source-types": "Government ranks above newspapers, and those above people and social media. Kendall's W over "
    "13 models is 0.74 (from summaries of the paper).",
    "source-features": "Higher circulation and more followers are preferred (from summaries of the paper).",
    "repetition": "The mean gap is 6.17 for a one-table majority, 33.90 for a two-table majority and 30.04 for "
    "repetition (from summaries of the paper).",
    "credibility": "Prompting weakens the effect of repetition but does not restore the hierarchy.",
    "copies": "Fine-tuning removes up to 79.2% of the gap and keeps at least 72.5% of SP, for two exact copies.",
    "overview": "The best DCR is 18.9% with rebalancing, and 30.4% with both sides in prose.",
    "stages": "The best DCR is 18.9% with rebalancing, and 30.4% with both sides in prose.",
    "format-choice": "FPR runs from 0.25 to 0.72, and rebalancing does not move it.",
}


def list_headlines(summary: dict[str, object]) -> list[tuple[str, str, str]]:
    """Return each summary figure's name, its value here, and its value in the paper."""
    descriptions = {
        "mean_dcr_range": ("Mean DCR over format pairs (range over models)", ".4f", "0.0301, 0.2402"),
        "pooled_dcr": ("DCR, pooled over models", ".3f", "format-pairs 0.129, text-control 0.304"),
        "richness_dcr": ("DCR within a format", ".2f", "kg 0.53, infobox 0.41, table 0.31"),
        "format_type_fpr": ("FPR against the same entries as text", ".3f", "infobox 0.235, table 0.398, kg 0.336"),
        "attention_spearman": ("Attention gap against DCR (Spearman)", ".2f", "-0.31, -0.37, -0.54"),
        "attention_spearman_mass": ("The same, by total mass", ".2f", ""),
        "less_attended_wins": ("The less attended side wins", ".3f", "0.8235"),
        "rebalance_dcr": ("DCR and rebalancing, pooled over models", ".3f", "before 0.144, after 0.189"),
        "rebalance_wilcoxon_p": ("Rebalancing raises DCR (Wilcoxon p)", ".4f", "0.0156"),
        "mean_rank": ("Rank of source types", ".3g", "government, newspaper, then person and social"),
        "kendall_w": ("Agreement of the models' rankings (Kendall's W)", ".2f", "0.74"),
    }
    return [
        (name, _format_figure(summary[key], digits), paper)
        for key, (name, digits, paper) in descriptions.items()
        if key in summary
    ]


def _format_figure(figure: object, digits: str) -> str:
    if isinstance(figure, dict):
        return ", ".join(f"{name} {value:{digits}}" for name, value in figure.items())
    return ", ".join(
        format(value, digits) for value in (dict.fromkeys(figure) if isinstance(figure, list) else [figure])
    )
