const MILLISECONDS_PER_MINUTE = 60000;
const TSV_MEDIA_TYPE = "text/tab-separated-values";
let model; // the latest response of GET /model
let displayedResults;

const getElement = (selector) => document.querySelector(selector);
// A fraction below 1 is never rounded up to 100%.
const formatPercent = (fraction) => `${Math.min(100 * fraction, fraction < 1 ? 99.9 : 100).toFixed(1)}%`;
const formatNumber = (value) => String(Number(value.toPrecision(4)));
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatEstimate = (value, interval) => `${task.formatMetric(value)} (95% CI ${interval.map(task.formatMetric).join(" to ")})`;
const selectKeys = (object, keys) => Object.fromEntries(keys.map((key) => [key, object[key]]));
const hasPrediction = ({ status }) => status !== "refused" && status !== "excluded";

// Strings come from users' files, so they are appended as text nodes, never parsed as HTML.
function createElement(tagName, children = [], className = "") {
  const element = Object.assign(document.createElement(tagName), className && { className });
  element.append(...[children].flat());
  return element;
}

function createList(items) {
  return createElement("ul", items.map(([boldText, plainText]) => createElement("li", [createElement("b", boldText), plainText])));
}

async function fetchJson(path, options = {}) {
  const token = getElement("#token")?.value.trim();
  if (token === "") throw new Error("Enter the access token first.");
  if (token && !/^[ -~]+$/.test(token)) {
    throw new Error("The token has a non-ASCII character, such as a long dash from an email client or word processor. Copy it again as plain text.");
  }
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check your connection, and try again.");
  });
  if (response.status === 401) throw new Error("The access token is missing or invalid. Check it, and try again.");
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.detail ?? `The server returned HTTP ${response.status}. Try again.`);
  return content;
}

async function loadModel() {
  model = await fetchJson("model");
  renderModelCard();
  renderInputHelp();
}

function renderModelCard() {
  const details = {
    ...task.describeModel(model),
    Trained: `${model.trained ?? "Date not recorded"}, with ${model.method}, on ${formatCount(model.n_samples, "sample")}`,
    Adapted: model.adapted && `On ${model.adapted.map((adaptation) => formatCount(adaptation.n_samples, "sample")).join(" and ")}`,
    Fingerprint: model.fingerprint,
  };
  const entries = Object.entries(details).filter(([, content]) => content);
  getElement("#model-name").textContent = `Model: ${model.name}`;
  getElement("#verdict").textContent = `In training: ${model.verdict.headline}`;
  getElement("#verdict").className = `verdict ${model.verdict.tone}`;
  getElement("#model-details").replaceChildren(...entries.flatMap(([label, content]) => [createElement("dt", label), createElement("dd", content)]));
  renderEstimate(true);
  getElement("#model").hidden = false;
}

function renderEstimate(appliesToResults) {
  const { estimate, adapted } = model;
  getElement("#estimate").hidden = !estimate;
  if (!estimate) return;
  const population = estimate.population === "pooled" ? "" : ` ${estimate.population_label}`;
  const range = estimate.prediction_interval?.map(task.formatMetric).join(" to ");
  const scope = adapted
    ? "Cross-validated on the training data, before adaptation. It was not measured in any lab that the model was adapted to."
    : "Cross-validated on the training data.";
  getElement("#estimate").className = appliesToResults ? "" : "inapplicable";
  getElement("#estimate").replaceChildren(
    createElement("b", `${task.metricName}${population}: ${formatEstimate(estimate.value, estimate.interval)}`),
    `; chance level ${task.formatMetric(estimate.baseline)}.`,
    range ? ` For one new cohort, the 95% prediction interval is ${range}.` : "",
    createElement("span", appliesToResults ? scope : `${scope} The training accuracy does not apply to the results below.`),
  );
}

function renderInputHelp() {
  const pseudobulkNote = model.pseudobulk ? " The model uses pseudobulk profiles: send one donor's 10x directory." : "";
  const exampleRows = model.genes.slice(0, 3).map((gene, index) => `${gene}\t${7.2 + index}\t${6.5 + index}`);
  getElement("#input-requirements").textContent = `Send as many of the model's ${formatCount(model.n_genes, "gene")} as you have, by these ids or their symbols. Scale of the training data: ${model.scale}.${pseudobulkNote} For example, with placeholder values:`;
  getElement("#input-example").textContent = ["gene\tpatient1\tpatient2", ...exampleRows, "…"].join("\n");
  getElement("#input-help").hidden = false;
}

// A quantifier's directory also holds logs and reads. The server's reader says what to upload.
async function selectFiles() {
  const directoryFiles = [...getElement("#directory").files];
  if (!directoryFiles.length) return { files: [...getElement("#files").files], notes: [], notices: [] };
  const body = JSON.stringify(directoryFiles.map((file) => file.webkitRelativePath));
  const selection = await fetchJson("select-files", { method: "POST", body });
  const paths = new Set(selection.paths);
  return { ...selection, files: directoryFiles.filter((file) => paths.has(file.webkitRelativePath)) };
}

async function buildFormData(files) {
  if (!files.length) throw new Error("Select a file or a directory first.");
  if (files.reduce((byteCount, file) => byteCount + file.size, 0) > MAX_BODY_MB * 2 ** 20) {
    throw new Error(`The upload exceeds the limit of ${MAX_BODY_MB} MB. Send fewer samples at a time.`);
  }
  const formData = new FormData();
  for (const file of files) {
    const content = await file.arrayBuffer().catch(() => {
      getElement("#upload-form").reset();
      throw new Error(`${file.name} has changed or moved since you selected it. Select it again.`);
    });
    formData.append("file", new Blob([content]), file.webkitRelativePath || file.name);
  }
  return formData;
}

// Replaces the advice that names a gene map, which the page lacks, or the value of its Scale control.
function formatMessage(message) {
  const text = message.replace(/(?:--scale |scale=)(\w+)/g, (match, value) => {
    const option = getElement(`#scale [value="${value}"]`);
    return option ? `the Scale "${option.text}"` : match;
  });
  const advice = GENE_MAP_ADVICE.find((sentence) => text.endsWith(sentence));
  return advice ? text.replace(advice, "Check that this is the right file for this model, or ask whoever trained it.") : text;
}

// Returns [bold text, plain text] pairs.
function listGeneContributions({ why }) {
  return (why?.genes ?? []).map(({ label, value, description }) => [`${label} = ${formatNumber(value)}`, `: ${description}`]);
}

// Returns a phrase with the counts of `predictions` by status, or none if there are no predictions.
function summarizeGroup(label, predictions) {
  const statusCounts = ["ok", "uncertain", "unfamiliar"].flatMap((status) => {
    const count = predictions.filter((prediction) => prediction.status === status).length;
    return count ? [`${count} ${status}`] : [];
  });
  return predictions.length ? [`${predictions.length} ${label} (${statusCounts.join(", ")})`] : [];
}

function createResultRow(row, commonReasons) {
  const { sample, status } = row;
  const reason = commonReasons.has(row.reason) ? "See the notice above." : row.reason;
  return createElement("tr", [
    createElement("td", sample),
    createElement("td", [createElement("b", hasPrediction(row) ? task.formatPrediction(row) : "No result"), createElement("span", status, "status")]),
    createElement("td", createList(hasPrediction(row) ? task.listOutputs(row) : [])),
    createElement("td", [...(reason ? [createElement("p", reason)] : []), createList(listGeneContributions(row))]),
  ], status);
}

function renderResults(response, selection, inputName) {
  const now = new Date();
  const localTime = new Date(now - now.getTimezoneOffset() * MILLISECONDS_PER_MINUTE).toISOString();
  const date = localTime.slice(0, 10);
  const rows = [...response.predictions, ...response.excluded.map((row) => ({ ...row, status: "excluded" }))]
    .map((row) => ({ ...row, reason: formatMessage(row.reason) }));
  const notices = [...response.notices, ...selection.notices].map(formatMessage);
  const notes = [...selection.notes, ...response.notes].map(formatMessage).filter((note) => !notices.includes(note));
  displayedResults = { rows, notices: [...notices], notes, inputName, date };

  // If several samples are refused, all for one reason, it is shown once instead of in every row.
  const { refused = [], excluded = [] } = Object.groupBy(rows, ({ status }) => status);
  const commonReasons = new Set(excluded.length > 1 ? excluded.map(({ reason }) => reason) : []);
  if (refused.length > 1 && refused.every(({ reason }) => reason === refused[0].reason)) {
    commonReasons.add(refused[0].reason);
    notices.push(`${formatCount(refused.length, "sample")} were refused, each for this reason: ${refused[0].reason}`);
  }
  const predictions = rows.filter(hasPrediction);
  const counts = task.summarizePredictions(model, predictions);
  if (refused.length) counts.push(`${refused.length} refused`);
  if (excluded.length) counts.push(`${excluded.length} excluded`);

  const provenance = `${inputName}, processed on ${date} at ${localTime.slice(11, 16)} by model ${model.name} (${model.fingerprint}).`;
  getElement("#provenance").textContent = provenance;
  getElement("#running-header").textContent = provenance; // A table's header repeats on each printed page.
  getElement("#notices").replaceChildren(...notices.map((notice) => createElement("li", notice)));
  getElement("#notes").replaceChildren(...notes.map((note) => createElement("li", note)));
  getElement("#counts").textContent = `Of ${formatCount(rows.length, "sample")}: ${counts.join("; ")}.`;
  getElement("tbody").replaceChildren(...rows.map((row) => createResultRow(row, commonReasons)));
  getElement("#progress").textContent = `${inputName}: a result for ${predictions.length} of ${formatCount(rows.length, "sample")}.`;
  renderEstimate(response.estimate_applies);
  getElement("#results").hidden = false;
}

function downloadFile(fileName, mediaType, text) {
  const href = URL.createObjectURL(new Blob([text], { type: mediaType }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), MILLISECONDS_PER_MINUTE);
}

// As on the command line, a leading apostrophe prevents formula injection in a spreadsheet.
function formatCell(value) {
  if (typeof value === "number") return value;
  const text = String(value ?? "").replace(/[\x00-\x1f\x7f]/g, " ").replace(/^('*\s*[=+@-].)/, "'$1");
  return text.includes('"') ? `"${text.replaceAll('"', '""')}"` : text;
}

function formatTsv(rows) {
  return `\ufeff${rows.map((cells) => `${cells.map(formatCell).join("\t")}\n`).join("")}`;
}

function saveInputTemplate() {
  downloadFile("genes.tsv", TSV_MEDIA_TYPE, formatTsv([["gene", "patient1"], ...model.genes.map((gene) => [gene, ""])]));
}

function saveTable() {
  const { rows, notices, notes, inputName, date } = displayedResults;
  const records = rows.map((row) => ({
    sample: row.sample,
    ...task.getOutputCells(model, row),
    status: row.status,
    reason: row.reason,
    why: listGeneContributions(row).map((parts) => parts.join("")).join("; "),
    model: model.name,
    fingerprint: model.fingerprint,
    date,
    input: inputName,
    notices: notices.join(" "),
    notes: notes.join(" "),
  }));
  downloadFile(`calls-${date}.tsv`, TSV_MEDIA_TYPE, formatTsv([Object.keys(records[0]), ...records.map(Object.values)]));
}

function saveRecord() {
  const record = document.documentElement.cloneNode(true);
  record.querySelectorAll("script, form, details, a, #actions, #progress, #error").forEach((element) => element.remove());
  record.querySelectorAll("h1, title").forEach((element) => (element.textContent = `Record of ${displayedResults.date}`));
  downloadFile(`record-${displayedResults.date}.html`, "text/html", `<!doctype html>\n${record.outerHTML}`);
}

function clearResults() {
  if (model) renderEstimate(true);
  getElement("#results").hidden = true;
  getElement("#progress").textContent = "";
  getElement("#error").textContent = "";
}

// Runs `action` with the forms' buttons disabled, and displays any error.
async function runAction(action) {
  const buttons = document.querySelectorAll("form button");
  getElement("#error").textContent = "";
  buttons.forEach((button) => (button.disabled = true));
  try {
    await action();
  } catch (error) {
    clearResults();
    getElement("#error").textContent = formatMessage(error.message);
  }
  buttons.forEach((button) => (button.disabled = false));
}

async function submitFiles() {
  clearResults();
  const selection = await selectFiles();
  const { files } = selection;
  const inputName = files[0]?.webkitRelativePath.split("/")[0] || (files.length === 1 ? files[0].name : formatCount(files.length, "file"));
  const body = await buildFormData(files);
  getElement("#progress").textContent = `Processing ${inputName}…`;
  const response = await fetchJson(`predict?explain=true&scale=${getElement("#scale").value}`, { method: "POST", body });
  if (response.model.fingerprint !== model?.fingerprint) await loadModel();
  if (response.model.fingerprint !== model.fingerprint) throw new Error("The model is being replaced. Try again in a minute.");
  renderResults(response, selection, inputName);
}

for (const [selector, otherSelector] of [["#files", "#directory"], ["#directory", "#files"]]) {
  getElement(selector).addEventListener("change", () => {
    getElement(otherSelector).value = "";
    clearResults();
  });
}
for (const [selector, action] of [["#upload-form", submitFiles], ["#token-form", loadModel]]) {
  getElement(selector)?.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(action);
  });
}
getElement("#scale").onchange = clearResults;
getElement("#save-template").onclick = saveInputTemplate;
getElement("#save-table").onclick = saveTable;
getElement("#save-record").onclick = saveRecord;
getElement("#print").onclick = () => print();
if (!getElement("#token")) runAction(loadModel);
