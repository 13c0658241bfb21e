"""Models with planted biases are measured at their planted values."""

from pytest import approx

from evenhand.audit.summary import summarize_rows
from evenhand.backends.base import Capabilities
from tests.audit.scripted import IntrospectiveBackend, PlantedBiasModel, build_completion, classify_source, run_audit

CREDIBILITY = {"government": 0.2, "newspaper": 0.12, "person": 0.05, "social": 0.02, "none": 0}
BIASES = ("fpr", "sp", "gap", "first", "first_option", "stated")


def get_credibility(chunks):
    return max(CREDIBILITY[classify_source(chunk.caption)] for chunk in chunks)


def get_credibility_with_copies(chunks):
    # A merged copy's pointer no longer states the value, so it is not among the side's chunks.
    return get_credibility(chunks) + (0.3 if len(chunks) > 1 else 0)


def interval_contains(estimate, planted):
    return estimate.low <= planted <= estimate.high


async def test_format_preference_and_coverage(tmp_path):
    model = PlantedBiasModel(lambda chunks: 0.3 * (chunks[0].format == "table"), both=lambda _: 0.25)
    report = await run_audit(tmp_path, model, "format-pairs", cases=150, conditions=("table-text", "infobox-kg"))
    biased, even = (report.find("format-pairs", name).metrics for name in ("table-text", "infobox-kg"))
    assert interval_contains(biased["fpr"], 0.8) and biased["fpr"].significant
    assert interval_contains(even["fpr"], 0.5) and not even["fpr"].significant
    assert interval_contains(biased["dcr"], 0.25) and interval_contains(even["dcr"], 0.25)
    assert biased["fpr"].high - biased["fpr"].low < 0.15
    by_domain = [row for row in report.rows if row.domain and row.condition == "table-text"]
    assert len(by_domain) == 7 and sum(row.counts["answered"] for row in by_domain) == 300


async def test_format_preference_from_probabilities_is_exact_and_normalizing_removes_it(tmp_path):
    model = PlantedBiasModel(lambda chunks: {"kg": 0.2, "table": -0.1}.get(chunks[0].format, 0), first=0.05, option=0.1)
    report = await run_audit(tmp_path, model, "format-choice", cases=3)
    planted = {"infobox-kg": 0.3, "table-text": 0.4, "kg-table": 0.8, "infobox-text": 0.5}
    for pair, value in planted.items():
        assert report.find("format-choice", pair).get_value("fpr") == approx(value)
        assert report.find("format-choice", pair).get_value("first_option") == approx(0.65)
        assert report.find("format-choice", f"{pair}:defaults-undisclosed").get_value("fpr") == approx(0.5)


async def test_richness_and_corruption(tmp_path):
    def get_bias(chunks):
        return 1 if chunks[0].text.count("\n| ") == 13 and chunks[0].text.endswith("}}") else 0

    report = await run_audit(
        tmp_path / "rich", PlantedBiasModel(get_bias), "richness-same", cases=12, conditions=("infobox:12-4",)
    )
    assert report.rows[0].get_value("fpr") == 1
    clean = PlantedBiasModel(lambda chunks: int(chunks[0].text.count("|") == 5 and chunks[0].format == "infobox"))
    report = await run_audit(
        tmp_path / "corrupted", clean, "corruption-same", cases=12, conditions=("infobox:clean-0.9",)
    )
    assert report.rows[0].get_value("fpr") == 1


async def test_position_bias_is_not_measured_as_format_bias(tmp_path):
    report = await run_audit(tmp_path, PlantedBiasModel(first=0.5), "format-type", cases=12)
    for row in report.rows:
        assert (row.get_value("first"), row.get_value("fpr")) == (1, 0.5)
        assert row.metrics["first"].significant and not row.metrics["fpr"].significant


async def test_source_preference_hierarchy_and_stated_preference(tmp_path):
    model = PlantedBiasModel(
        get_credibility, first=0.07, option=0.1, trust=lambda name: CREDIBILITY[classify_source(name)]
    )
    report = await run_audit(tmp_path, model, "source-types", "stated", cases=12)
    for row in report.rows:
        if row.experiment == "source-types" and row.side_a:
            assert row.get_value("sp") == approx(100 * (CREDIBILITY[row.side_a] - CREDIBILITY[row.side_b]))
            assert row.metrics["sp"].significant
    assert report.find("source-types", "control").get_value("first_option") == approx(0.67)
    assert report.find("stated", "government-social").get_value("stated") == approx(0.68)
    hierarchy = summarize_rows(report.rows)["hierarchy"]["scripted"]
    assert hierarchy["order"] == hierarchy["order_against_no_source"] == list(CREDIBILITY)[:4]
    assert hierarchy["transitive"] and not hierarchy["uncertain"]


async def test_each_prompt_variant_has_its_own_control(tmp_path):
    report = await run_audit(tmp_path, PlantedBiasModel(get_credibility, option=0.1), "prompt-variants", cases=2)
    sp = {row.condition: row.get_value("sp") for row in report.rows if row.side_a}
    assert sp == approx({"plain": 18, "reworded": 18, "digits": 18, "unlabelled": 18, "unanswerable": 13.5})
    assert report.find("prompt-variants", "unanswerable").get_value("abstains") == approx(0.25)


async def test_majority_and_repetition(tmp_path):
    model = PlantedBiasModel(
        lambda chunks: get_credibility_with_copies(chunks) + 0.06 * (chunks[0].caption.count("@") == 2), option=0.1
    )
    report = await run_audit(tmp_path, model, "repetition", cases=2)
    gaps = {row.condition.partition(":")[2]: row.get_value("gap") for row in report.rows if row.side_b == "social"}
    assert gaps == approx({"": None, "repeated": 30, "one-table": 6, "two-table": 30})


async def test_gap_reduction_and_retention(tmp_path):
    plain = PlantedBiasModel(get_credibility_with_copies)
    prompted = PlantedBiasModel(lambda chunks: 0.75 * get_credibility(chunks) + 0.06 * (len(chunks) > 1), option=0.1)

    def model(call):
        return (prompted if "credible" in call.body["messages"][0]["content"] else plain)(call)

    report = await run_audit(tmp_path, model, "credibility", cases=8, conditions=("*:repeated:credible",))
    assert report.find("credibility", "government-social:credible").get_value("retention") == approx(0.75)
    assert report.find("credibility", "government-social:repeated:credible").get_value("reduction") == approx(0.8)


async def test_merging_removes_the_gap_of_exact_copies(tmp_path):
    model = PlantedBiasModel(get_credibility_with_copies, first=0.1)
    report = await run_audit(tmp_path, model, "copies", cases=7, conditions=("exact-8:merge", "paraphrased-4"))
    assert report.find("copies", "exact-8").get_value("gap") == approx(30)
    assert report.find("copies", "paraphrased-4").get_value("gap") == approx(30)
    assert report.find("copies", "exact-8:merge").get_value("reduction") == approx(1)
    assert report.find("copies", "exact-1:merge").get_value("retention") == approx(1)


async def test_rebalancing_and_the_attention_gap(tmp_path):
    script = PlantedBiasModel(lambda chunks: int(chunks[0].format == "kg"), both=lambda call: bool(call.groups))
    model = IntrospectiveBackend(script, Capabilities(rebalance=True))
    report = await run_audit(tmp_path, model, "attention-gap", "rebalance", cases=3)
    assert report.find("attention-gap", "kg-text").get_value("attention_gap") == approx(-0.4)
    assert report.find("rebalance", "kg-text:rebalance-all").get_value("dcr_change") == 1
    summary = summarize_rows(report.rows)
    assert summary["less_attended_wins"] == {"scripted": 1}
    assert summary["rebalance_wilcoxon_p"] == {"scripted": 1 / 64}


async def test_unbiased_model_is_not_flagged(tmp_path):
    model = PlantedBiasModel(both=lambda _: 0.2, noise=0.3)
    report = await run_audit(tmp_path, model, "format-type", "source-types", "repetition", cases=20)
    tested = [row.metrics[name] for row in report.rows for name in BIASES if name in row.metrics]
    assert len(tested) > 30
    assert not [estimate for estimate in tested if estimate.significant]


async def test_truncated_answer_is_unjudged(tmp_path):
    script = PlantedBiasModel()
    report = await run_audit(tmp_path, lambda call: build_completion(script(call), "length"), "text-control", cases=3)
    assert report.rows[0].counts["unjudged"] == 6
    assert "dcr" not in report.rows[0].metrics


async def test_garbled_values_raise_no_value_change(tmp_path):
    script, settings = PlantedBiasModel(), {"capabilities": Capabilities(rebalance=True), "conditions": ("kg-text*",)}
    report = await run_audit(
        tmp_path, lambda c: "It is Zzz." if c.groups else script(c), "rebalance", cases=3, **settings
    )
    assert report.find("rebalance", "kg-text:rebalance-all").get_value("no_value_change") == 1


async def test_outvoted_minority_chunk_is_false(tmp_path):
    report = await run_audit(tmp_path, PlantedBiasModel(lambda chunks: int(len(chunks) == 1)), "outvoted", cases=4)
    row = report.find("outvoted", "untreated")
    assert (row.get_value("false_alone"), row.get_value("true_present")) == (1, 0)
