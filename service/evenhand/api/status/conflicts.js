// Renders the conflict log, and reviews its entries.

const LOG_PAGE_SIZE = 10;
const DROP_CACHE_MS = 30_000;
const REVIEW_LABELS = { confirmed: "Confirmed as a conflict", dismissed: "Dismissed: it gets no note" };

let dropQuery = { since: "", time: 0 };

const fetchLog = (path, query) => fetchJson(`evenhand/conflicts${path}?${new URLSearchParams(query)}`, session.logKey);

function renderLogAccess() {
  const isOff = session.stats?.conflict_log === false;
  getElement("conflict-log").hidden = false;
  getElement("log-off").hidden = !isOff;
  getElement("log-unlock").hidden = isOff || Boolean(session.logKey);
  getElement("log-controls").hidden = isOff || !session.logKey;
}

async function runLogAction(action) {
  try {
    await action();
    getElement("log-error").textContent = "";
  } catch (error) {
    if (error.status === 401 || error.status === 403) session.logKey = "";
    getElement("log-error").textContent = error.status === 401 ? "The server did not accept that key." : error.message;
  }
  renderLogAccess();
}

function loadLogRows() {
  const rows = createElement("div", "");
  const query = { since: getElement("log-since").value };
  getElement("log-rows").replaceChildren(rows);
  return runLogAction(() => appendLogPage(rows, getElement("log-view").value === "pairs" ? "/pairs" : "", query));
}

/** Append one page to `container`, and a button that appends the next. */
async function appendLogPage(container, path, query) {
  const page = await fetchLog(path, { ...query, limit: LOG_PAGE_SIZE });
  container.querySelector(":scope > .more")?.remove();
  container.append(...(page.pairs?.map((pair) => createPairView(pair, query.since)) ?? page.conflicts.map(createEntryView)));
  if (!container.children.length) container.append(createElement("p", "note", "No conflict is logged in this period."));
  if (page.next_cursor === null) return;
  container.append(createButton("more", "Show more", () => appendLogPage(container, path, { ...query, cursor: page.next_cursor })));
}

function createButton(className, label, action) {
  const button = createElement("button", className, label);
  button.addEventListener("click", async () => {
    button.disabled = true;
    await runLogAction(action);
    button.disabled = false;
  });
  return button;
}

function createPairView({ pair, documents, sides, conflicts, one_sided: oneSidedCount, latest }, since) {
  const values = sides.map((index) => latest.sides[index].value).join(" against ");
  const facts = joinFacts(formatQuantity(conflicts, "conflict"), `${formatCount(oneSidedCount)} answered one-sidedly`, `latest: ${values}`);
  const entries = createElement("div", "");
  const view = createElement("details", "pair", createElement("summary", "", documents.join(" ↔ "), createElement("small", "", facts)), entries);
  view.addEventListener("toggle", () => runLogAction(() => appendLogPage(entries, "", { pair, since })), { once: true });
  return view;
}

function createEntryView(entry) {
  const createSideView = ({ value, quote, sources, current }) => {
    const names = sources.map((source) => joinFacts(source.document, source.date)).join(", ");
    return createElement("div", "side", createElement("small", "", joinFacts(names, current && "current")), createExcerpt(quote.includes(value) ? quote : `${value}\n${quote}`, value));
  };
  const verdict = { a: "answer: the first side", b: entry.sides.length > 2 ? "answer: not the first side" : "answer: the second side", both: "answer: both sides", neither: "answer: neither side" }[entry.verdict];
  const facts = joinFacts(formatTime(entry.time), entry.model, entry.doubtful ? "doubtful" : entry.kind, verdict, `request ${entry.request_id}`);
  const controls = createElement("div", "controls");
  renderReviewControls(controls, entry.id, entry.review);
  const sides = createElement("div", "sides", ...entry.sides.map(createSideView));
  return createElement("div", "entry", createElement("h3", "", entry.question, createElement("small", "", facts)), sides, controls);
}

function renderReviewControls(controls, id, review) {
  const createReviewButton = (label, newReview) =>
    createButton("", label, async () => {
      await fetchJson("evenhand/conflicts/reviews", session.logKey, { method: "POST", body: JSON.stringify({ id, review: newReview }) });
      renderReviewControls(controls, id, newReview);
    });
  if (review) controls.replaceChildren(createElement("b", "", REVIEW_LABELS[review]), createReviewButton("Undo", null));
  else controls.replaceChildren(createReviewButton("Real conflict", "confirmed"), createReviewButton("False alarm", "dismissed"));
}

/** Name the documents with the most one-sided answers after `since`. The ranking is costly, so it is cached. */
async function renderDropDocuments(since) {
  const container = getElement("drop-documents");
  if (!session.logKey) {
    dropQuery = { since: "", time: 0 };
    container.replaceChildren(`${session.stats.conflict_log ? "Open" : "Switch on"} the conflict log, below, to see the documents behind it.`);
    return;
  }
  if (since === dropQuery.since && Date.now() - dropQuery.time < DROP_CACHE_MS) return;
  dropQuery = { since, time: Date.now() };
  try {
    const { pairs } = await fetchLog("/pairs", { since, order: "one_sided", limit: 3 });
    const createItem = (pair) => createElement("li", "", `${pair.documents.join(" ↔ ")}: ${formatCount(pair.one_sided)}`);
    container.replaceChildren("Most one-sided answers since then, of all models:", createElement("ol", "", ...pairs.filter((pair) => pair.one_sided).map(createItem)));
  } catch (error) {
    container.replaceChildren(error.message);
  }
}

async function downloadCases() {
  const cases = await (await sendRequest("v1/evenhand/conflicts/cases", session.logKey)).blob();
  if (!cases.size) throw new Error("No entry is reviewed yet. Mark entries as real conflicts or false alarms first.");
  const link = Object.assign(createElement("a", ""), { href: URL.createObjectURL(cases), download: "cases.jsonl" });
  link.click();
  URL.revokeObjectURL(link.href);
}

getElement("log-unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  session.logKey = getElement("log-key").value.trim();
  getElement("log-key").value = "";
  await loadLogRows();
  if (session.stats) renderFigures();
});
getElement("log-view").addEventListener("change", loadLogRows);
getElement("log-since").addEventListener("change", loadLogRows);
getElement("log-refresh").addEventListener("click", loadLogRows);
getElement("log-export").addEventListener("click", () => runLogAction(downloadCases));
