// What the grid shows: its rows, what has been typed into them, and which of them are ticked.

export const lines = () => [...document.querySelectorAll(".grid tr[data-row]")];
export const cellsOf = (line) => [...line.querySelectorAll("textarea")];
export const isTyped = (cell) => cell.value !== cell.defaultValue;
export const rowsShown = () => [...new Set(lines().map((line) => line.dataset.row))];
export const versionsOf = (some) => Object.fromEntries(some.map((line) => [line.dataset.row, Number(line.dataset.version)]));
export const ticked = () => lines().filter((line) => line.querySelector(".pick input:checked"));

export function showScope() {
  const all = document.querySelector("#matching")?.textContent;
  const count = ticked().length;
  for (const place of document.querySelectorAll("[data-scope]:not(dialog[open] *)")) {
    place.textContent = count ? `${count} ${count === 1 ? "row" : "rows"} selected` : all;
  }
}

// The saves that are queued or in flight, in order. Each has `texts`, a Map from a cell to its text, and `isSent`.
export const pendingSaves = new Set();

// Returns the text that `cell` will have in the stage once the pending saves have succeeded.
export function getPendingText(cell) {
  return [...pendingSaves].findLast((save) => save.texts.has(cell))?.texts.get(cell) ?? cell.defaultValue;
}

export function showTyping(line) {
  const cells = cellsOf(line);
  const isUnsaved = (cell) => cell.value !== getPendingText(cell);
  const hasUnsavedText = cells.some(isUnsaved);
  const isSaving = cells.some((cell) => getPendingText(cell) !== cell.defaultValue);
  for (const cell of cells) cell.classList.toggle("unsaved", isUnsaved(cell));
  line.querySelector(".typing").hidden = !hasUnsavedText && !isSaving;
  line.querySelector(".typing small").textContent = hasUnsavedText ? "Not saved." : "Saving…";
}

// Shows a row as the stage has it now. Typing stays. Returns the cells that have another text than before.
export function showRow(line, fresh) {
  const [cells, news] = [cellsOf(line), cellsOf(fresh)];
  const verdict = fresh.querySelector(".said");
  if (line.said !== verdict.innerHTML) line.querySelector(".said").replaceChildren(...verdict.cloneNode(true).childNodes);
  line.said = verdict.innerHTML;
  if (line.dataset.version !== fresh.dataset.version) line.querySelector(".pick input:checked")?.click();
  line.dataset.version = fresh.dataset.version;
  if (cells.length !== news.length || "raw" in cells[0].dataset !== "raw" in news[0].dataset) {
    for (const cell of cells) cell.parentElement.remove();
    line.append(...news.map((cell) => cell.parentElement));
    return [];
  }
  return cells.filter((cell, at) => {
    const [now, before, text] = [news[at], cell.defaultValue, isTyped(cell) ? cell.value : news[at].defaultValue];
    if (before !== now.defaultValue) cell.defaultValue = now.defaultValue;
    if (cell.value !== text) cell.value = text;
    Object.assign(cell, { readOnly: now.readOnly, ariaInvalid: now.ariaInvalid });
    Object.assign(cell.parentElement, { className: now.parentElement.className, title: now.parentElement.title });
    return before !== now.defaultValue;
  });
}

export const lineIn = (page, line) => page.querySelector(`.grid tr[data-row="${line.dataset.row}"][data-line="${line.dataset.line}"]`);
export const partsOf = (line, page = document) => [...page.querySelectorAll(`.grid tr[data-row="${line.dataset.row}"]`)];

// A row that is being typed into keeps the version that the person saw, so that saving it meets any other change.
// New rows are added at the end, where they move nothing.
export function showRows(page) {
  const bodies = [...document.querySelectorAll(".grid tbody")];
  const freshBodies = [...page.querySelectorAll(".grid tbody")];
  const isIdle = !lines().flatMap(cellsOf).some(isTyped) && !document.querySelector("dialog[open], input:focus");
  if (freshBodies.length > bodies.length && isIdle) location.reload();
  for (const line of lines()) {
    const fresh = lineIn(page, line);
    if (fresh && !cellsOf(line).some(isTyped) && Number(fresh.dataset.version) >= Number(line.dataset.version)) showRow(line, fresh);
  }
  bodies.forEach((body, at) => {
    for (const fresh of [...freshBodies[at]?.children ?? []].filter((line) => !lineIn(document, line))) body.append(fresh);
  });
}

for (const line of lines()) line.said = line.querySelector(".said").innerHTML;
