// Sorts a table by the heading that is clicked, and gives long tables a filter.
"use strict";

const ROWS_WITHOUT_FILTER = 14;
const collator = new Intl.Collator("en", { numeric: true });

function valueOf(cell) {
  if (!cell.classList.contains("n")) return cell.textContent;
  const value = parseFloat(cell.textContent.replace("−", "-").replace(/[<$,]/g, ""));
  return Number.isNaN(value) ? null : value;
}

function sortBy(table, heading) {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  table.querySelectorAll("th").forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const rows = [...table.tBodies[0].rows].map((row) => [valueOf(row.cells[heading.cellIndex]), row]);
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : collator.compare(a, b)) * (ascending ? 1 : -1);
  });
  table.tBodies[0].append(...rows.map(([, row]) => row));
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const input = document.createElement("input");
  const hint = `Filter ${rows.length} rows`;
  Object.assign(input, { type: "search", className: "filter", placeholder: hint, ariaLabel: hint });
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.querySelectorAll("td:not(.n)")].map((cell) => cell.textContent).join(" ");
      row.hidden = !words.every((word) => text.toLowerCase().includes(word));
    }
  });
  table.parentElement.before(input);
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const heading of table.querySelectorAll("th")) {
    heading.tabIndex = 0;
    heading.addEventListener("click", () => sortBy(table, heading));
    heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(table, heading));
  }
  if (table.tBodies[0].rows.length > ROWS_WITHOUT_FILTER) addFilter(table);
}
