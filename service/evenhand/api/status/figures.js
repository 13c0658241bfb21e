// Renders /v1/evenhand/stats.

const FORMATS = ["text", "table", "infobox", "kg", "json"];
const ARMS = {
  treated: ["Treated", "Evenhand was on"],
  control: ["Control", "randomly held out and sent unchanged"],
  shadow: ["Shadow", "only measured, by choice"],
  missed: ["Missed", "the conflict was found after the answer"],
};
const BACKEND_KINDS = { openai: "upstream", vllm: "upstream", local: "embedded" };

const formatPoints = (value) => `${value < 0 ? "−" : "+"}${Math.abs(100 * value).toFixed(1)}`;
const formatInterval = ({ low, high }) => `${low.toFixed(2)}–${high.toFixed(2)}`;
const formatShare = (part, whole) => (whole ? formatPercent(part / whole) : "–");

function renderFigures() {
  const { stats } = session;
  setOptions(getElement("model"), [["", "All models"], ...Object.keys(stats.models).map((name) => [name, name])]);
  const summary = stats.models[getElement("model").value] ?? stats;
  const usedArms = Object.keys(ARMS).filter((name) => summary.arms[name].answers);
  const shownArms = usedArms.length ? usedArms : ["treated"];
  setOptions(getElement("arm"), shownArms.map((name) => [name, ARMS[name][0]]));
  const armName = getElement("arm").value;

  getElement("arms").replaceChildren(...shownArms.map((name) => createArmView(name, summary.arms[name])));
  getElement("effect").replaceChildren(...describeEffect(summary.effect, usedArms));
  renderScope(summary);
  renderTrend(summary.arms[armName]);
  renderPreference(armName, summary.arms[armName]);
  renderPipeline();
  getElement("backends").replaceChildren(...stats.backends.map(createBackendView));
}

function setOptions(select, options) {
  const selected = select.value;
  const values = options.map(([value]) => value);
  if (String(values) === String([...select.options].map((option) => option.value))) return;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  if (values.includes(selected)) select.value = selected;
}

function createArmView(name, { dcr, answers, unjudged_share: unjudgedShare, neither_share: neitherShare }) {
  const [title, description] = ARMS[name];
  const track = createElement("div", "track");
  if (dcr) track.append(createSegment("fill", 0, dcr.value), createSegment("range", dcr.low, dcr.high));
  const rate = createElement("span", "rate", dcr ? formatPercent(dcr.value) : "–");
  const heading = createElement("div", "heading", createElement("h3", "", title, createElement("small", "", description)), rate);
  const view = createElement("div", `arm ${name}`, heading, track);
  if (dcr) view.append(createElement("small", "", `${formatPercent(dcr.low)} to ${formatPercent(dcr.high)} · n = ${formatCount(dcr.n)}`));
  const excluded = answers
    ? ["Not in DCR: ", createElement("b", "", formatPercent(neitherShare)), ` of ${formatQuantity(answers, "answer")} gave neither value, `, createElement("b", "", formatPercent(unjudgedShare)), " are unjudged"]
    : ["No answer to a conflict yet"];
  view.append(createElement("p", "excluded", ...excluded));
  return view;
}

function createSegment(className, start, end) {
  const element = createElement("div", className);
  element.style.left = formatPercent(start);
  element.style.width = formatPercent(end - start);
  return element;
}

function describeEffect(effect, usedArms) {
  if (effect) {
    const range = `${formatPoints(effect.low)} to ${formatPoints(effect.high)}`;
    const caveat = effect.low <= 0 && effect.high >= 0 ? " That may be chance." : "";
    return [createElement("strong", "", `${formatPoints(effect.value)} points`), ` with Evenhand, against the control (${range}).${caveat}`];
  }
  if (!usedArms.length) return ["Figures appear once a request's sources disagree and the model has answered it."];
  if (usedArms.includes("control")) return ["The effect appears once both treated and control answers are judged."];
  return ["To measure Evenhand's effect, hold out a control group with ", createElement("code", "", "monitor.control_share"), "."];
}

function renderScope({ requests, doubtful_conflicts: doubtfulCount }) {
  const rulesOnlyCount = requests.checked - requests.checked_by_reader;
  const checkedNote = `${formatCount(requests.checked)} of ${formatCount(requests.total)}${rulesOnlyCount ? `; ${formatCount(rulesOnlyCount)} by the rules alone` : ""}`;
  const tiles = [
    ["Requests checked", formatShare(requests.checked, requests.total), checkedNote],
    ["Conflict rate", formatShare(requests.with_conflict, requests.checked), `${formatCount(requests.with_conflict)} of the checked requests`],
    ["Detector recall", ...describeRecall(rulesOnlyCount)],
    ["Doubtful conflicts", formatCount(doubtfulCount), "Below the threshold, so not in DCR"],
  ];
  const createTile = ([label, value, ...note]) =>
    createElement("div", "", createElement("dt", "", label), createElement("dd", "", value, createElement("small", "", ...note)));
  getElement("scope").replaceChildren(...tiles.map(createTile));
}

function describeRecall(rulesOnlyCount) {
  const recall = session.stats.detector_recall;
  const caveat = rulesOnlyCount ? " It does not hold for the rules alone, which do not compare prose with prose." : "";
  if (recall !== null) return [formatPercent(recall), `Of known conflicts, found in calibration.${caveat}`];
  return ["Not calibrated", "Run ", createElement("code", "", "evenhand calibrate"), " and set ", createElement("code", "", "reader.recall"), "."];
}

function renderTrend({ trend, drop }) {
  const answerCount = trend.reduce((total, point) => total + point.dcr.n, 0);
  getElement("chart").hidden = !trend.length;
  getElement("trend-caption").textContent = trend.length
    ? `The latest ${formatQuantity(answerCount, "answer")} in DCR, oldest first, about ${formatCount(trend[0].dcr.n)} in each bar.`
    : "The trend appears with the first answer that reports a side.";
  getElement("bars").replaceChildren(...trend.map((point) => createTrendBar(point, drop)));
  const times = trend.length ? [trend[0].start, ...(trend.length > 3 ? [trend[trend.length >> 1].start] : []), trend.at(-1).end] : [];
  getElement("times").replaceChildren(...times.map((time) => createElement("span", "", formatTime(time))));
  getElement("drop").hidden = !drop;
  if (!drop) return;
  const { before, after } = drop;
  const headline = `DCR fell from ${formatPercent(before.dcr.value)} to ${formatPercent(after.dcr.value)} at ${formatTime(after.start)}`;
  getElement("drop-summary").replaceChildren(createElement("strong", "error", headline), `, over the ${formatCount(after.dcr.n)} answers since.`);
  renderDropDocuments(after.start);
}

function createTrendBar({ start, end, dcr }, drop) {
  const bar = createElement("div", drop && end >= drop.after.start && dcr.value < drop.before.dcr.low ? "dropped" : "");
  bar.style.height = formatPercent(dcr.value);
  bar.role = "img";
  bar.title = `${formatTime(start)} to ${formatTime(end)}: ${formatPercent(dcr.value)} of ${dcr.n}`;
  return bar;
}

function renderPreference(armName, { pairs, first_position: firstPosition }) {
  const lastStep = getElement("legend").children.length - 1;
  const estimates = new Map();
  for (const { format_a: a, format_b: b, fpr, fpr_step: step } of pairs.filter((pair) => pair.fpr)) {
    estimates.set(`${a} ${b}`, { ...fpr, step });
    estimates.set(`${b} ${a}`, { value: 1 - fpr.value, low: 1 - fpr.high, high: 1 - fpr.low, n: fpr.n, step: lastStep - step });
  }
  const createCell = (row, column) => (row === column ? createElement("td", "") : createPreferenceCell(estimates.get(`${row} ${column}`)));
  const createHeader = (name, scope) => Object.assign(createElement("th", "", name), { scope });
  getElement("matrix").replaceChildren(
    createElement("tr", "", createElement("th", ""), ...FORMATS.map((name) => createHeader(name, "col"))),
    ...FORMATS.map((row) => createElement("tr", "", createHeader(row, "row"), ...FORMATS.map((column) => createCell(row, column)))),
  );
  getElement("fpr-arm").textContent = `FPR, ${armName}`;
  getElement("position").textContent = firstPosition
    ? `The earlier side in the prompt wins ${firstPosition.value.toFixed(2)} (${formatInterval(firstPosition)}).`
    : "";
}

function createPreferenceCell(estimate) {
  if (!estimate) return createElement("td", "empty", "–");
  const details = [formatInterval(estimate), `n = ${formatCount(estimate.n)}`].map((text) => createElement("small", "", text));
  return createElement("td", `fpr-${estimate.step}`, estimate.value.toFixed(2), ...details);
}

function renderPipeline() {
  const { stats } = session;
  const rows = {
    Evidence: stats.evidence,
    Applied: stats.applied,
    Changes: { duplicates_merged: stats.merges, repairs: sumCounts(stats.repairs), footers: stats.footers },
    "Chunks unchanged": stats.chunks_skipped,
    "Sent unchanged": stats.skipped,
    Fallbacks: stats.fallbacks,
    Unjudged: stats.judge.unjudged,
    "Conflict log": stats.conflict_log_entries,
    Errors: stats.errors,
  };
  const createChip = ([name, count]) => createElement("span", "chip", `${name.replaceAll("_", " ")}: `, createElement("b", "", formatCount(count)));
  const createChips = (counts) => Object.entries(counts).filter(([, count]) => count).sort((x, y) => y[1] - x[1]).map(createChip);
  const createRow = ([label, counts]) => [createElement("dt", "", label), createElement("dd", "", ...(sumCounts(counts) ? createChips(counts) : ["–"]))];
  const shownRows = Object.entries(rows).filter(([, counts], index) => index < 2 || sumCounts(counts));
  getElement("pipeline").replaceChildren(...shownRows.flatMap(createRow));
}

function createBackendView({ model, kind, lead, rebalance, detect, servers }) {
  const facts = joinFacts(
    BACKEND_KINDS[kind] ?? kind,
    detect === "rules" ? "detects with the rules alone" : "detects with the model",
    lead ? "can open the answer" : "cannot open the answer",
    rebalance ? "rebalancing verified" : "no rebalancing",
  );
  const createServerView = ({ name, failure, rebalancing_disabled_reason: reason }) =>
    createElement("p", "", `${name}: `, createElement("b", failure ? "error" : "healthy", failure ?? "no failure seen"), createElement("small", "", reason ?? ""));
  const title = createElement("h3", "", model === "*" ? "Any model name" : model, createElement("small", "", facts));
  return createElement("div", "backend", title, ...servers.map(createServerView));
}

getElement("model").addEventListener("change", renderFigures);
getElement("arm").addEventListener("change", renderFigures);
