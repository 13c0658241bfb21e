// Renders /v1/evenhand/inspect for a pasted request.

let inspection = null;

async function inspectRequest(text, isExample) {
  const current = (inspection = { text, isExample });
  getElement("report").replaceChildren(createElement("p", "muted", "Inspecting…"));
  renderReportNotice();
  let views;
  try {
    views = createReportViews(await fetchJson("evenhand/inspect", session.apiKey, { method: "POST", body: text }));
  } catch (error) {
    if (error.status === 401) promptForKey("Inspecting a request needs an API key.");
    views = [createElement("p", "error", error.message)];
  }
  if (current === inspection) getElement("report").replaceChildren(...views);
}

/** Say so whenever the result does not belong to the text in the editor. */
function renderReportNotice() {
  const isMismatched = inspection !== null && inspection.text !== getElement("request").value;
  getElement("report").classList.toggle("stale", isMismatched && !inspection.isExample);
  getElement("report-notice").hidden = !isMismatched;
  getElement("report-notice").textContent = inspection?.isExample
    ? "This is the example's result. Press Inspect for your own request."
    : "The request has changed since this result. Press Inspect again.";
}

function createReportViews(report) {
  const createViews = (conflicts, label) => conflicts.map((conflict) => createConflictView(conflict, label, report.evidence));
  return [
    createElement("h3", report.not_checked ? "summary error" : "summary", report.summary),
    ...createViews(report.conflicts, "Conflict"),
    ...createViews(report.doubtful_conflicts, "Doubtful"),
    createDiffView(report.diff),
  ];
}

function createConflictView({ subject, attribute, kind, confidence, detector, sides }, label, chunks) {
  const createChunkViews = ({ value, quote }, index) => {
    const { id, source, title, date, format, original, normalized } = chunks[index];
    const name = joinFacts(id ? `[${id}]` : `#${index + 1}`, source || title);
    const text = [original, normalized].find((candidate) => candidate.includes(value)) ?? original;
    return [createElement("small", "origin", joinFacts(name, date, format)), createExcerpt(text, value, quote)];
  };
  const createSideView = (side) => createElement("div", "side", createElement("b", "", side.value), ...side.evidence.flatMap((index) => createChunkViews(side, index)));
  const facts = joinFacts(kind, detector === "rules" ? "found by the rules" : `found by the model, confidence ${confidence.toFixed(2)}`);
  const heading = createElement("h3", "", [label, [subject, attribute].filter(Boolean).join(", ")].filter(Boolean).join(": "), createElement("small", "", facts));
  return createElement("div", "conflict", heading, createElement("div", "sides", ...sides.map(createSideView)));
}

/** `text` is a unified diff, if anything changed, then a blank line and the reasons. */
function createDiffView(text) {
  const lines = text.trimEnd().split("\n");
  const diffLineCount = text.startsWith("--- ") ? lines.indexOf("") : 0;
  const view = createElement("pre", "");
  lines.forEach((line, index) => {
    const className = index < diffLineCount ? classifyDiffLine(line, lines[index + 1]) : "";
    if (view.lastChild?.className !== className) view.append(createElement("span", className));
    view.lastChild.append(`${line}\n`);
  });
  view.normalize();
  view.tabIndex = 0;
  return view;
}

function classifyDiffLine(line, nextLine) {
  if (line === "+++ as sent" || nextLine === "+++ as sent") return "location";
  return { "+": "added", "-": "removed", "@": "location" }[line[0]] ?? "";
}

getElement("inspect").addEventListener("submit", (event) => {
  event.preventDefault();
  inspectRequest(getElement("request").value, false);
});
getElement("example").addEventListener("click", () => {
  const text = JSON.stringify(createExampleRequest(), null, 2);
  // The example never replaces a pasted request.
  if (!getElement("request").value.trim()) getElement("request").value = text;
  inspectRequest(text, getElement("request").value !== text);
});
getElement("request").addEventListener("input", renderReportNotice);
