"""The Grafana dashboard's source. `python -m helm.dashboard` writes the JSON that compose and the chart load.

Queries read the raw counters, so the dashboard works without the recording rules and for any time range.
"""

from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from evenhand.monitoring.format_pairs import CHUNK_FORMATS
from evenhand.monitoring.fpr_scale import FPR_SCALE
from evenhand.monitoring.traffic import GENERATION_ROUTES

OUTPUT_PATH = Path(__file__).parent / "evenhand/files/dashboard.json"
DATA_SOURCE = style.DataSourceRef("prometheus", "${datasource}")
RELEASE_SCOPE = 'namespace=~"$namespace", job=~"$job"'
MODEL_SCOPE = f'{RELEASE_SCOPE}, model=~"$model"'
RANGE, WINDOW, STEP = "$__range", "$window", "$__rate_interval"
IN_DCR = 'outcome=~"a|b|both"'
SHARE = "percentunit"
Panel = timeseries.Panel | stat.Panel | table.Panel | bargauge.Panel
Queries = dict[str, str]
"""PromQL by legend."""


def query_sum(counter: str, *matchers: str, by: str = "", over: str = RANGE, scope: str = MODEL_SCOPE) -> str:
    """Sum `counter` over replicas: its rate per second if `over` is a graph's step, else its increase."""
    function = "rate" if over == STEP else "increase"
    return f"sum by ({by}) ({function}(evenhand_{counter}{{{', '.join((scope, *matchers))}}}[{over}]))"


def query_rate(counter: str, *matchers: str, by: str = "") -> str:
    return query_sum(f"{counter}_total", *matchers, by=by, over=STEP)


def query_ratio(numerator: str, denominator: str) -> str:
    """A zero denominator gives no value instead of NaN."""
    return f"{numerator} / ({denominator} > 0)"


def query_answers(*matchers: str, by: str = "arm", over: str = RANGE) -> str:
    return query_sum("answers_total", *matchers, by=by, over=over)


def query_dcr(*matchers: str, by: str = "arm", over: str = RANGE) -> str:
    return query_ratio(*(query_answers(outcome, *matchers, by=by, over=over) for outcome in ('outcome="both"', IN_DCR)))


def query_pair_answers(outcomes: str, over: str = RANGE) -> str:
    """Count answers by format pair, for the pairs of two different, unmixed formats."""
    shared = 'arm="$arm"', f'outcome=~"{outcomes}"'
    rows = []
    for index, format_a in enumerate(CHUNK_FORMATS[:-1]):
        pair = f'format_a="{format_a}"', f'format_b=~"{"|".join(CHUNK_FORMATS[index + 1 :])}"'
        rows.append(query_answers(*shared, *pair, by="format_a, format_b", over=over))
    return f"({' or '.join(rows)})"


def query_fpr(over: str = RANGE) -> str:
    return query_ratio(query_pair_answers("a", over), query_pair_answers("a|b", over))


def query_quantiles(histogram: str, *matchers: str) -> Queries:
    buckets = query_sum(f"{histogram}_bucket", *matchers, by="le", over=STEP)
    return {f"p{rank}": f"histogram_quantile({rank / 100}, {buckets})" for rank in (50, 95, 99)}


def configure_panel(panel: Panel, title: str, description: str, unit: str, queries: Queries) -> Panel:
    panel.title(title).description(description).unit(unit).datasource(DATA_SOURCE).no_value("No sample")
    for name, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).datasource(DATA_SOURCE).expr(expression).legend_format(legend)
        if isinstance(panel, table.Panel):
            query.format(PromQueryFormat.TABLE)
        panel.with_target(query.range() if isinstance(panel, timeseries.Panel) else query.instant())
    return panel


def create_thresholds(base_colour: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(None, base_colour), *(model.Threshold(*step) for step in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def create_reducer() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def create_stat(title: str, description: str, unit: str, queries: Queries) -> Panel:
    panel = stat.Panel().span(6).height(5).reduce_options(create_reducer()).thresholds(create_thresholds("text"))
    panel.graph_mode(style.BigValueGraphMode.NONE).text_mode(style.BigValueTextMode.VALUE_AND_NAME)
    return configure_panel(panel, title, description, unit, queries)


def create_graph(title: str, description: str, unit: str, queries: Queries, span: int = 8) -> Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel = timeseries.Panel().span(span).height(8).legend(legend.placement(style.LegendPlacement.BOTTOM))
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC)).axis_soft_min(0)
    if unit == SHARE:
        panel.axis_soft_max(1)
    return configure_panel(panel, title, description, unit, queries)


def create_bars(title: str, description: str, label: str, expression: str) -> Panel:
    panel = bargauge.Panel().span(8).height(8).min(0).reduce_options(create_reducer())
    panel.orientation(style.VizOrientation.HORIZONTAL).display_mode(style.BarGaugeDisplayMode.BASIC)
    panel.thresholds(create_thresholds("blue")).decimals(0).display_name("${__field.labels." + label + "}")
    return configure_panel(panel, title, description, "short", {"{{" + label + "}}": expression})


def create_matrix(title: str, description: str, expression: str, *, decimals: int) -> Panel:
    axes = {"rowField": "format_a", "columnField": "format_b", "valueField": "Value", "emptyValue": "null"}
    panel = table.Panel().span(8).height(8).decimals(decimals)
    panel.with_transformation(model.DataTransformerConfig("groupingToMatrix", options=axes))
    return configure_panel(panel, title, description, "none", {"": expression}).no_value("–")


def build_coverage_panels() -> list[Panel]:
    description = "Dual Coverage Rate: of the answers that report a side of a detected conflict, the share with both."
    effect = " - ".join(query_dcr(f'arm="{arm}"', by="") for arm in ("treated", "control"))
    excluded = {
        f"{{{{arm}}}}, {outcome}": query_ratio(query_answers(f'outcome="{outcome}"'), query_answers())
        for outcome in ("neither", "unjudged")
    }
    checked = {
        "any detector": query_ratio(query_sum("checks_total"), query_sum("plans_total")),
        "by the model": query_ratio(query_sum("checks_total", 'detector="reader"'), query_sum("plans_total")),
    }
    conflict_rate = query_ratio(query_sum("plans_total", 'found="conflict"'), query_sum("checks_total"))
    counts = {
        "{{arm}} answers in DCR": query_answers(IN_DCR),
        "doubtful conflicts": query_sum("doubtful_conflicts_total"),
        "footers": query_sum("footers_total"),
    }
    recall = {"calibrated": f"min(evenhand_detector_recall{{{RELEASE_SCOPE}}})"}
    recall_description = "The share of known conflicts that the model finds. Set reader.recall from evenhand calibrate."
    effect_description = "Treated minus control. It needs monitor.control_share above 0."
    outcomes = {"{{outcome}}": query_answers('arm="$arm"', by="outcome", over=WINDOW)}
    return [
        create_stat("DCR", description, SHARE, {"{{arm}}": query_dcr()}),
        create_stat("Requests checked", "The share of requests that a detector checked.", SHARE, checked),
        create_stat("Conflict rate", "Checked requests with a confident conflict.", SHARE, {"rate": conflict_rate}),
        create_stat("Detector recall", recall_description, SHARE, recall).no_value("Not calibrated"),
        create_stat("Not in DCR", "Answers that gave neither value, or are unjudged.", SHARE, excluded).span(8),
        create_stat("Sample size", "Doubtful conflicts and footers are not in DCR.", "short", counts)
        .span(10)
        .decimals(0),
        create_stat("Effect on DCR", effect_description, SHARE, {"effect": effect}).no_value("No control group"),
        create_graph("DCR over $window", description, SHARE, {"{{arm}}": query_dcr(over=WINDOW)}, span=12),
        create_graph("Outcomes over $window, $arm", "Answers, by the sides reported.", "short", outcomes, span=12),
    ]


def build_preference_panels() -> list[Panel]:
    description = "Format Preference Ratio: in one-sided answers, how often the row's format won. 0.5 is even."
    ratios = create_matrix("FPR, $arm", description, query_fpr(), decimals=2)
    lower_bounds = [0, *(step.upper_bound for step in FPR_SCALE[:-1])]
    steps = zip(lower_bounds, (step.background for step in FPR_SCALE), strict=True)
    ratios.thresholds(create_thresholds("transparent", *steps))
    cell_options = model.DynamicConfigValue("custom.cellOptions", {"type": "color-background"})
    ratios.override_by_field_type("number", [cell_options])
    sample_description = "Read FPR only where this is 50 or more."
    trend = {"{{format_a}} over {{format_b}}": query_fpr(WINDOW)}
    return [
        ratios,
        create_matrix("One-sided answers, $arm", sample_description, query_pair_answers("a|b"), decimals=0),
        create_graph("FPR over $window, $arm", description, SHARE, trend),
    ]


def build_pipeline_panels() -> list[Panel]:
    def create_counts(title: str, description: str, counter: str, label: str) -> Panel:
        return create_bars(title, description, label, query_sum(f"{counter}_total", by=label))

    stages = {
        "{{stage}}": query_rate("applied", by="stage"),
        "rebalance {{result}}": query_rate("rebalance", by="result"),
    }
    growth = query_ratio(*(query_rate("evidence_tokens", f'form="{form}"') for form in ("sent", "received")))
    skips = " or ".join(f"{query_sum(counter, by='reason')} > 0" for counter in ("skipped_total", "fallbacks_total"))
    queues = {"{{queue}}": f"sum by (queue) (evenhand_queue_items{{{RELEASE_SCOPE}}})"}
    found = {"{{found}}": query_rate("plans", by="found")}
    fallbacks = {"{{reason}}": query_rate("fallbacks", 'reason=~"reader_.*|detector_failed"', by="reason")}
    writes = {
        f"{name} {{{{result}}}}": query_sum(counter, by="result", over=STEP, scope=RELEASE_SCOPE)
        for name, counter in (("conflict log", "conflict_log_entries_total"), ("capture", "captures_total"))
    }
    return [
        create_counts("Format mix", "Evidence chunks, by original format.", "evidence", "format"),
        create_counts("Repairs", "Repairs made while parsing chunks.", "repairs", "format"),
        create_bars("Skip reasons", "Requests forwarded unchanged, and omitted steps.", "reason", skips),
        create_graph("Found", "Requests, by what was found in them.", "reqps", found),
        create_graph("Stages", "Answered requests that each stage changed.", "reqps", stages),
        create_graph("Detection fallbacks", "Requests that the model detector did not check.", "reqps", fallbacks),
        create_graph("Merges", "Chunks that duplicate another.", "cps", {"duplicates": query_rate("merges")}),
        create_graph("Added tokens", "Estimated growth of the evidence and note.", SHARE, {"growth": f"{growth} - 1"}),
        create_counts("Chunks not rewritten", "Chunks sent unchanged, by reason.", "chunks_skipped", "reason"),
        create_counts("Unjudged, by reason", "Answers that DCR omits.", "unjudged", "reason"),
        create_graph("Queues", "Responses queued for the judge or the model detector.", "short", queues),
        create_graph("Stored records", "Records written or dropped.", "cps", writes),
    ]


def build_traffic_panels() -> list[Panel]:
    requests = {"{{status}}": query_rate("requests", 'route!~"/v1/evenhand/.*"', by="status")}
    stage_seconds = query_ratio(
        *(query_sum(f"stage_seconds_{part}", by="stage", over=STEP, scope=RELEASE_SCOPE) for part in ("sum", "count"))
    )
    added_latency = query_quantiles("added_latency_seconds")
    duration = query_quantiles("request_duration_seconds", f'route=~"{"|".join(GENERATION_ROUTES)}"')
    tokens = {"{{kind}}": query_rate("tokens", by="kind")}
    load = {
        "requests in flight": f"sum(evenhand_requests_in_flight{{{RELEASE_SCOPE}}})",
        "replicas up": f"sum(up{{{RELEASE_SCOPE}}} and on (namespace, job, instance) evenhand_requests_in_flight)",
    }
    return [
        create_graph("Requests", "By status; 499 means that the client disconnected.", "reqps", requests),
        create_graph("Added latency", "Time before the request is sent, detection included.", "s", added_latency),
        create_graph("Time per stage", "The mean, over all models.", "s", {"{{stage}}": stage_seconds}),
        create_graph("Time to first token", "Of streams.", "s", query_quantiles("time_to_first_token_seconds"), span=6),
        create_graph("Answer time", "From arrival to the last byte.", "s", duration, span=6),
        create_graph("Tokens", "Per second, as the backend reports them.", "short", tokens, span=6),
        create_graph("Load", "Over all models.", "short", load, span=6),
    ]


def create_label_variable(label: str, series: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(label).datasource(DATA_SOURCE).query(f"label_values({series}, {label})")
    # Unlike a list of the values, `.*` also matches where the label is absent, as namespace is under compose.
    variable.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, "All", "$__all"))
    return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)


def create_choice_variable(name: str, values: list[str], default: str) -> dashboard.CustomVariable:
    options = [model.VariableOption(value == default, value, value) for value in values]
    variable = dashboard.CustomVariable(name).values(",".join(values)).options(options)
    return variable.current(model.VariableOption(True, default, default))


def render_dashboard() -> str:
    builder = dashboard.Dashboard("Evenhand").uid("evenhand").tags(["evenhand"]).refresh("30s").time("now-6h", "now")
    builder.timezone("browser").tooltip(model.DashboardCursorSync.CROSSHAIR)
    for variable in (
        dashboard.DatasourceVariable("datasource").type("prometheus"),
        create_label_variable("namespace", "evenhand_requests_in_flight"),
        create_label_variable("job", 'evenhand_requests_in_flight{namespace=~"$namespace"}'),
        create_label_variable("model", f"evenhand_plans_total{{{RELEASE_SCOPE}}}"),
        create_choice_variable("arm", ["treated", "control", "shadow", "missed"], "treated"),
        create_choice_variable("window", ["5m", "15m", "1h", "6h", "1d"], "1h"),
    ):
        builder.with_variable(variable)
    rows = {
        "Both sides reported": build_coverage_panels(),
        "Format preference": build_preference_panels(),
        "Pipeline": build_pipeline_panels(),
        "Traffic": build_traffic_panels(),
    }
    for row_number, (title, panels) in enumerate(rows.items(), 1):
        builder.with_row(dashboard.Row(title).id(100 * row_number))
        for panel_number, panel in enumerate(panels, 1):
            builder.with_panel(panel.id(100 * row_number + panel_number))
    return JSONEncoder(sort_keys=True, indent=1).encode(builder.build()) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_dashboard())
