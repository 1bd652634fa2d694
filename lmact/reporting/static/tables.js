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

// A number matches only as a whole, and keeps the word after it if the table has such phrases.
function patterns(query, texts) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const literal = (text) => text.replace(/[^\w ]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const terms = [];
  while (words.length) {
    let term = words.shift();
    if (/^\d+$/.test(term) && /^[a-z]/.test(words[0] ?? "")) {
      const noun = words[0].replace(/(.)s,?$/, "$1");
      const counted = new RegExp(`(^|\\s)\\d+ ${literal(noun)}`);
      if (texts.some((text) => counted.test(text))) {
        term += ` ${noun}`;
        words.shift();
      }
    }
    terms.push(new RegExp(`${/^\d/.test(term) ? "(?<![\\d.])" : ""}${literal(term)}${/\d$/.test(term) ? "(?!\\d)" : ""}`));
  }
  return terms;
}

// Of the columns of numbers, only those that name a setting are searched.
function searchable(table, row) {
  const parts = [...row.cells].map((cell) => {
    if (!cell.classList.contains("n")) return cell.textContent;
    const heading = table.tHead.rows[0].cells[cell.cellIndex]?.textContent.trim() ?? "";
    return /^(shots|trials)$/i.test(heading) ? `${cell.textContent.trim()} ${heading}` : "";
  });
  return parts.join(" | ").replace(/\s+/g, " ").toLowerCase();
}

function addFilter(table, key) {
  const rows = [...table.tBodies[0].rows];
  const texts = rows.map((row) => searchable(table, row));
  const input = document.createElement("input");
  const hint = `Filter ${rows.length} rows`;
  // The browser would bring the text back after Back without saying so. The history keeps it instead.
  Object.assign(input, { type: "search", className: "filter", placeholder: hint, ariaLabel: hint, autocomplete: "off" });
  const none = Object.assign(document.createElement("p"), { className: "note no-match", role: "status", hidden: true });
  const filter = () => {
    const terms = patterns(input.value, texts);
    rows.forEach((row, index) => (row.hidden = !terms.every((term) => term.test(texts[index]))));
    table.parentElement.hidden = rows.every((row) => row.hidden);
    Object.assign(none, { hidden: !table.parentElement.hidden, textContent: `No row matches “${input.value}”.` });
    history.replaceState({ ...history.state, [key]: input.value }, "");
  };
  input.addEventListener("input", filter);
  addEventListener("hashchange", filter);
  input.value = history.state?.[key] ?? "";
  if (input.value) filter();
  table.parentElement.before(input, none);
}

for (const [number, table] of document.querySelectorAll("table.sortable").entries()) {
  for (const heading of table.querySelectorAll("th")) {
    heading.tabIndex = 0;
    heading.addEventListener("click", () => sortBy(table, heading));
    heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(table, heading));
  }
  if (table.tBodies[0].rows.length > ROWS_WITHOUT_FILTER) addFilter(table, `filter ${number}`);
}
