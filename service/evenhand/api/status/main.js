// Polls the server, and renders its state, the key prompt and the quickstart.

const REFRESH_MS = 5000;

let refreshTimer = 0;

async function refreshPage() {
  const key = session.apiKey;
  const options = { signal: AbortSignal.timeout(2 * REFRESH_MS) };
  const [stats, readiness] = await Promise.allSettled([fetchJson("evenhand/stats", key, options), sendRequest("readyz", "", options)]);
  if (key !== session.apiKey) return;
  clearTimeout(refreshTimer);
  if (stats.reason?.status === 401) return lockPage(stats.reason);
  refreshTimer = setTimeout(() => document.hidden || refreshPage(), REFRESH_MS);
  getElement("figures").classList.toggle("stale", Boolean(stats.reason));
  if (stats.reason) return renderState("down", stats.reason.message);
  renderHealth(stats.value, readiness.reason?.status === 503);
  // Rendering the same figures again would only clear the text selection.
  if (JSON.stringify(stats.value) === JSON.stringify(session.stats)) return;
  const isFirstLoad = !session.stats;
  session.stats = stats.value;
  getElement("figures").hidden = getElement("inspector").hidden = false;
  renderFigures();
  renderLogAccess();
  renderQuickstart();
  if (!isFirstLoad) return;
  getElement("unlock").hidden = true;
  await loadExampleModel();
  renderQuickstart();
}

function lockPage(error) {
  session.stats = null;
  renderState("", "Locked");
  for (const id of ["figures", "inspector", "outage", "quickstart"]) getElement(id).hidden = true;
  renderLogAccess();
  promptForKey(session.apiKey && (/[^ -~]/.test(session.apiKey) ? error.message : "The server did not accept that key."));
}

function promptForKey(message) {
  getElement("unlock").hidden = false;
  getElement("key-error").textContent = message;
  getElement("key").focus();
}

function renderState(className, text) {
  getElement("state").className = className;
  if (getElement("state").textContent !== text) getElement("state").textContent = text;
}

function renderHealth({ backends, errors }, isUnready) {
  const servers = backends.flatMap((backend) => backend.servers);
  const failed = servers.filter((server) => server.failure);
  const hasNewErrors = session.stats !== null && sumCounts(errors) > sumCounts(session.stats.errors);
  const isDown = isUnready || (failed.length > 0 && failed.length === servers.length);
  const title = isDown ? "The backend is down" : failed.length ? "A backend server is down" : hasNewErrors ? "Requests are failing" : "";
  renderState(title ? "down" : "live", title || "Live");
  getElement("outage").hidden = !title;
  const lines = failed.map(({ name, failure }) => `${name}: ${failure}`);
  if (isUnready && !failed.length) lines.push("No model passes the readiness check.");
  lines.push(...Object.entries(errors).map(([status, count]) => `${formatQuantity(count, "request")} failed with status ${status} since the start.`));
  if (getElement("outage").textContent === title + lines.join("")) return;
  getElement("outage").replaceChildren(createElement("h2", "", title), ...lines.map((line) => createElement("p", "", line)));
}

async function loadExampleModel() {
  const configured = session.stats.backends.map((backend) => backend.model).find((name) => name !== "*");
  const served = configured ? null : await fetchJson("models", session.apiKey).catch(() => null);
  session.exampleModel = configured ?? served?.data?.[0]?.id ?? "MODEL";
}

function renderQuickstart() {
  const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  getElement("quickstart").hidden = session.stats?.requests.total !== 0;
  getElement("first-request").textContent = [
    `curl -i ${quoteForShell(`${BASE_URL}/chat/completions`)}`,
    ...(session.apiKey ? ['-H "Authorization: Bearer $API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quoteForShell(JSON.stringify(createExampleRequest()))}`,
  ].join(" \\\n  ");
}

getElement("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  session.apiKey = getElement("key").value.trim();
  session.stats = null;
  getElement("key").value = "";
  refreshPage();
});
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
getElement("base-url").textContent = getElement("quickstart-url").textContent = BASE_URL;
refreshPage();
