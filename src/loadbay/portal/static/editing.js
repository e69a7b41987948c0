// Editing in the grid. Only Enter or a button saves, and typing is never thrown away.

import { cellsOf, getPendingText, isTyped, lineIn, lines, partsOf, pendingSaves, showRow, showScope, showTyping } from "./grid.js";
import { refresh } from "./live.js";
import { loadAndTell, tell } from "./notice.js";
import { call, outcome, page, parsed } from "./server.js";

let saving = Promise.resolve();
let lastReason = "";
let lastMove = {};

async function showAgain(line) {
  const changed = showRow(line, lineIn(await page(`/rows/${line.dataset.row}`), line) ?? line);
  showTyping(line);
  return changed;
}

// After a conflict, Enter does nothing: it takes the row's own button, so the person has seen the other's change.
function markConflict(line, hasConflict) {
  line.toggleAttribute("data-conflict", hasConflict);
  line.querySelector("[data-save]").textContent = hasConflict ? "Save mine anyway" : "Save";
}

const reasonOf = (line) => line.querySelector("[data-reason]");
const needsSave = (cell) => isTyped(cell) || cell.value !== getPendingText(cell);
const typingIn = (line) => new Map(cellsOf(line).filter(needsSave).map((cell) => [cell, cell.value]));

// Saves the texts as they were at the key or the click, whatever has been typed while earlier saves were on their way.
async function save(line, texts, reason) {
  const typed = [...texts.keys()].filter((cell) => texts.get(cell) !== cell.defaultValue);
  if (!typed.length) return;
  const body = { values: {}, version: Number(line.dataset.version), ...reason && { reason } };
  for (const cell of typed) {
    if ("raw" in cell.dataset) body.raw = texts.get(cell);
    else body.values[cell.dataset.column] = texts.get(cell);
  }
  let change;
  try {
    change = await call(`/api/rows/${line.dataset.row}/fix`, body);
  } catch (error) {
    markConflict(line, error.status === 409 || "conflict" in line.dataset);
    const theirs = [400, 409].includes(error.status) ? await showAgain(line) : [];
    const news = theirs.map((cell) => `\n${cell.dataset.column ?? "The text"} is now “${cell.defaultValue}”.`);
    tell([error.content, ...news, "\nYour typing is still in the row."], true);
    return;
  }
  markConflict(line, false);
  if (reasonOf(line).value.trim() === reason) reasonOf(line).value = "";
  // The other lines of a document must not take this change for somebody else's.
  for (const part of partsOf(line)) if (change.id && Number(part.dataset.version) === body.version) part.dataset.version++;
  for (const cell of typed) {
    const text = cell.value;
    cell.defaultValue = texts.get(cell);
    if (cell.value !== text) cell.value = text;
  }
  const said = await outcome(change);
  if (body.raw !== undefined && change.details.length > 1) return loadAndTell(said);
  await showAgain(line);
  tell(parsed(said));
  returnIfStillWrong(typed);
  line.querySelector("[data-controls]")?.remove();
  if (change.id && lines()[1]) line.querySelector(".typing").after(parsed(`<div data-controls="${Number(change.id)}"></div>`));
  refresh();
}

// Enter has moved on before the verdict came. Unless the person has begun there, a second try must not go into that cell.
function returnIfStillWrong(saved) {
  const [wrong, now] = [saved.find((cell) => cell.ariaInvalid === "true"), document.activeElement];
  if (wrong && saved.includes(lastMove.from) && now === lastMove.to && !isTyped(now)) enter(wrong);
}

function enter(cell) {
  cell.focus();
  cell.select();
}

// Cancels the queued saves of `cells`. A request in flight cannot be cancelled, so its text stays, shown as saving.
function discard(line, cells) {
  for (const cell of cells) {
    for (const pendingSave of pendingSaves) if (!pendingSave.isSent) pendingSave.texts.delete(cell);
    cell.value = getPendingText(cell);
  }
  if (!cellsOf(line).some(isTyped)) markConflict(line, false);
  showTyping(line);
}

function move(cell, step) {
  const line = cell.closest("tr");
  const next = step > 0 ? line.nextElementSibling : line.previousElementSibling;
  const cells = next ? cellsOf(next) : [];
  if (cells.length) enter(cells[cellsOf(line).indexOf(cell)] ?? cells[0]);
}

const inTurn = (action) => { saving = saving.then(action).catch((error) => tell(error.content ?? error.message, true)); };

// An edit that a second person must approve first asks for its reason, and offers the last one.
function saveInTurn(line) {
  const [hadConflict, texts, input] = ["conflict" in line.dataset, typingIn(line), reasonOf(line)];
  const reason = input.value.trim();
  if (!reason && [...texts.keys()].some((cell) => "guarded" in cell.dataset)) {
    Object.assign(input, { value: lastReason, placeholder: "Why? Then Enter", required: true }).focus();
    input.select();
    return false;
  }
  lastReason = reason || lastReason;
  const pendingSave = { texts, isSent: false };
  pendingSaves.add(pendingSave);
  showTyping(line);
  inTurn(async () => {
    pendingSave.isSent = true;
    try {
      if (hadConflict === "conflict" in line.dataset) await save(line, texts, reason);
    } finally {
      pendingSaves.delete(pendingSave);
      showTyping(line);
    }
  });
  return true;
}

// The focus moves at the key, so that the next keys never land in the cell that is being saved.
function saveAndMoveOn(cell, line) {
  if (!saveInTurn(line)) return;
  const cells = lines().flatMap(cellsOf);
  const isFaulty = (other) => other.ariaInvalid === "true" || "raw" in other.dataset;
  lastMove = { from: cell, to: cells.slice(cells.indexOf(cell) + 1).find((other) => isFaulty(other) && !isTyped(other)) };
  if (lastMove.to) enter(lastMove.to);
  else cell.focus();
}

const grid = document.querySelector(".grid")?.closest("main");

grid?.addEventListener("keydown", (event) => {
  const [cell, line] = [event.target, event.target.closest("tr")];
  if (!cell.matches(".grid :is(textarea, [data-reason])") || event.isComposing || event.shiftKey) return;
  const inCell = "reason" in cell.dataset ? cellsOf(line).findLast(isTyped) ?? cellsOf(line)[0] : cell;
  if (event.key === "Enter") {
    if (!("conflict" in line.dataset)) saveAndMoveOn(inCell, line);
  } else if (inCell !== cell) return event.key === "Escape" && inCell.focus();
  else if (event.key === "Escape") discard(line, [cell]);
  else if (["ArrowUp", "ArrowDown"].includes(event.key) && !cell.value.includes("\n")) move(cell, event.key === "ArrowUp" ? -1 : 1);
  else return;
  event.preventDefault();
});

// Tab selects a cell's text as Enter does, so that typing replaces it.
let isTabbing = false;
addEventListener("keydown", (event) => { isTabbing = event.key === "Tab"; }, true);
addEventListener("pointerdown", () => { isTabbing = false; }, true);
grid?.addEventListener("focusin", ({ target }) => isTabbing && target.matches(".grid [data-column]") && target.select());

grid?.addEventListener("click", ({ target, detail }) => {
  const line = target.closest("tr");
  if ("save" in target.dataset && detail < 2) saveInTurn(line);
  if ("discard" in target.dataset) discard(line, cellsOf(line));
});

grid?.addEventListener("input", ({ target }) => {
  if (target.matches(".grid textarea")) showTyping(target.closest("tr"));
  if (target.id === "pick-all") for (const box of grid.querySelectorAll("tbody .pick input")) box.checked = target.checked;
  showScope();
});

addEventListener("beforeunload", (event) => {
  if (lines().flatMap(cellsOf).some(isTyped)) event.preventDefault();
});

showScope();
