// Dataset text is untrusted: insert it only as text nodes, never as HTML.
const PAGE_SIZE = 50;
const getElement = (id) => document.getElementById(id);
const runs = JSON.parse(getElement("data").textContent);
let filteredRows = [];
let pageStart = 0;

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function hasSpans(annotation) {
  return Object.keys(annotation.spans).length > 0;
}

function highlightSpans(text, spans) {
  const ranges = spans.map((span) => {
    const start = text.indexOf(span);
    return start < 0 ? [0, 0] : [start, start + span.length];
  });
  const boundaries = [...new Set([0, text.length, ...ranges.flat()])].sort((a, b) => a - b);
  return boundaries.slice(1).map((segmentEnd, index) => {
    const classNames = ranges.flatMap(([start, end], role) =>
      start < segmentEnd && segmentEnd <= end ? [`role-${role}`] : [],
    );
    const segment = text.slice(boundaries[index], segmentEnd);
    return classNames.length ? createElement("mark", classNames.join(" "), segment) : segment;
  });
}

function renderField(title, ...content) {
  return createElement("p", "", createElement("span", "", title), createElement("span", "", ...content));
}

function renderAnnotation(title, text, { label, spans }) {
  const spanTexts = Object.values(spans);
  const unmatchedSpans = Object.entries(spans).filter(([, span]) => !text.includes(span));
  const badges = [label, ...unmatchedSpans.map(([role, span]) => `${role}: ${span}`)];
  const highlightedText = spanTexts.length ? [...highlightSpans(text, spanTexts), " "] : [];
  return renderField(title, ...highlightedText, ...badges.flatMap((badge) => [createElement("b", "", badge), " "]));
}

function renderExample(row) {
  const renderAnnotations = (field) =>
    row[field].length
      ? row[field].map((annotation) => renderAnnotation(field, row.text, annotation))
      : [renderField(field, "nothing")];
  const heading = createElement("div", "note", [row.id, row.errorTypes.join(", "), ...row.slices].join(" · "));
  const textFields = [...row.gold, ...row.predicted].some(hasSpans) ? [] : [renderField("text", row.text)];
  const annotations = ["gold", "predicted"].flatMap(renderAnnotations);
  return createElement("article", "", heading, ...textFields, ...annotations);
}

function renderPage() {
  const pageRows = filteredRows.slice(pageStart, pageStart + PAGE_SIZE);
  getElement("examples").replaceChildren(...pageRows.map(renderExample));
  getElement("count").value = pageRows.length
    ? `${pageStart + 1}–${pageStart + pageRows.length} of ${filteredRows.length}`
    : "none";
  getElement("previous").disabled = pageStart === 0;
  getElement("next").disabled = pageStart + PAGE_SIZE >= filteredRows.length;
}

function applyFilters() {
  const [errorType, slice, query] = ["error-type", "slice", "search"].map((id) => getElement(id).value);
  filteredRows = runs[getElement("run").value].rows.filter(
    (row) =>
      (!errorType || row.errorTypes.includes(errorType)) &&
      (!slice || row.slices.includes(slice)) &&
      (row.id === query || row.text.toLowerCase().includes(query.toLowerCase())),
  );
  pageStart = 0;
  renderPage();
}

function loadSelectedRun() {
  const { rows } = runs[getElement("run").value];
  for (const [id, field] of [["error-type", "errorTypes"], ["slice", "slices"]]) {
    const counts = new Map();
    for (const name of rows.flatMap((row) => row[field])) counts.set(name, (counts.get(name) ?? 0) + 1);
    const options = [...counts.keys()].sort().map((name) => new Option(`${name} (${counts.get(name)})`, name));
    getElement(id).replaceChildren(new Option("all", ""), ...options);
  }
  document.querySelector(".span-legend").hidden = !rows.some((row) => row.gold.some(hasSpans));
  applyFilters();
}

getElement("run").append(...runs.map((run, index) => new Option(run.name, index)));
getElement("run").addEventListener("change", loadSelectedRun);
for (const id of ["error-type", "slice", "search"]) getElement(id).addEventListener("input", applyFilters);
for (const [id, offset] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
  getElement(id).addEventListener("click", () => {
    pageStart += offset;
    renderPage();
  });
}
loadSelectedRun();
