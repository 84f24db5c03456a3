const UNIT_MULTIPLIERS = { min: 60, k: 1e3, M: 1e6, B: 1e9 };
const TEXT_COLUMNS = ["name", "system", "recipe", "model", "reason", "run", "source"];

function parseQuantity(text) {
  const match = /^(\d+(?:\.\d+)?) ?(min|k|M|B)?/.exec(text);
  return match ? Number(match[1]) * (UNIT_MULTIPLIERS[match[2]] ?? 1) : -Infinity;
}

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => {
    const body = header.closest("table").tBodies[0];
    const getCellText = (row) => row.cells[header.cellIndex].textContent;
    const isNumeric = !TEXT_COLUMNS.includes(header.textContent);
    const isDescending = header.ariaSort ? header.ariaSort === "ascending" : isNumeric;
    const compareRows = (a, b) =>
      isNumeric
        ? parseQuantity(getCellText(a)) - parseQuantity(getCellText(b)) || 0
        : getCellText(a).localeCompare(getCellText(b));
    for (const cell of header.parentElement.cells) cell.ariaSort = null;
    header.ariaSort = isDescending ? "descending" : "ascending";
    body.append(...[...body.rows].sort((a, b) => (isDescending ? compareRows(b, a) : compareRows(a, b))));
  });
}
