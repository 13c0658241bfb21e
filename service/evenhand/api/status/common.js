// Helpers and state for all of the page's scripts, which the server joins into one module.

const BASE_URL = new URL("v1", location.href).href;
const EXCERPT_CONTEXT_LENGTH = 240;
const EXAMPLE_PROMPT = [
  '<document id="1" source="harbour-guide">',
  "Lighthouse: Skerry Point\nBuilt: 1874\nKeepers: 2",
  "</document>",
  '<document id="2" source="coast-register">',
  "| Lighthouse | Built | Height |\n|---|---|---|\n| Skerry Point | 1881 | 31 m |",
  "</document>",
  "",
  "Question: When was the Skerry Point lighthouse built?",
].join("\n");

const session = { apiKey: "", logKey: "", stats: null, exampleModel: "MODEL" };

const getElement = (id) => document.getElementById(id);
const formatCount = (value) => value.toLocaleString("en");
const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (value) => `${(100 * value).toFixed(1)}%`;
const sumCounts = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);
const joinFacts = (...facts) => facts.filter(Boolean).join(" · ");
const createExampleRequest = () => ({ model: session.exampleModel, messages: [{ role: "user", content: EXAMPLE_PROMPT }] });

function formatTime(timestamp) {
  const time = new Date(timestamp);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString("en-GB", { ...(!isToday && { dateStyle: "medium" }), timeStyle: "medium" });
}

/** Strings become text nodes, so nothing from a request is parsed as markup. */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** `path` is relative, so the page also works below a prefix. A failure has `status` unless the server is unreachable. */
async function sendRequest(path, key, options) {
  if (/[^ -~]/.test(key)) throw Object.assign(new Error("That key contains a character that cannot be sent. Copy it again."), { status: 401 });
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("The server does not answer");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

const fetchJson = async (path, key, options) => (await sendRequest(`v1/${path}`, key, options)).json();

/** Return the part of `text` around `value`, with the value marked. The occurrence inside `quote` is preferred. */
function createExcerpt(text, value, quote = "") {
  const escaped = value.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/\s+/g, "\\s+");
  const patterns = [`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`, escaped].map((source) => new RegExp(source, "giu"));
  const matches = [Math.max(0, text.indexOf(quote)), 0].flatMap((offset) =>
    patterns.map((pattern) => Object.assign(pattern, { lastIndex: offset }).exec(text)),
  );
  const match = matches.find(Boolean) ?? Object.assign([""], { index: 0 });
  const matchEnd = match.index + match[0].length;
  const [start, end] = [Math.max(0, match.index - EXCERPT_CONTEXT_LENGTH), matchEnd + EXCERPT_CONTEXT_LENGTH];
  const before = (start ? "…" : "") + text.slice(start, match.index).trimStart();
  const after = text.slice(matchEnd, end).trimEnd() + (end < text.length ? "…" : "");
  return createElement("p", "excerpt", before, match[0] && createElement("mark", "", match[0]), after);
}
