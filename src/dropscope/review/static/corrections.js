/** @file The review queue, and the corrections of the selected droplet. */

import { downloadFile, fetchJson } from "./api.js";
import { stepFrame } from "./controls.js";
import { createElement, getElement, queryElements, showMessage } from "./dom.js";
import { formatNumber } from "./format.js";
import { navigateToDroplet, waitForDroplet } from "./selection.js";
import { getFrames, getShownDroplet, state, subscribe, updateState } from "./state.js";
import { enqueueAction, renderStatus, runExclusively, saveCorrection } from "./status.js";

const CELL_COUNT_BUTTONS = [0, 1, 2, 3, 4];

/** The droplets that the current queue has shown, in order. */
let visitedIds = [];

async function showNextItem() {
  const request = { kind: getElement("queue-kind").value, visited_ids: visitedIds, gate: state.gateName };
  const { id, remaining_count: remainingCount } = await fetchJson("queue", request);
  getElement("queue-remaining").textContent = `${formatNumber(remainingCount)} left${request.gate ? " in gate" : ""}`;
  if (id === null) return showMessage("Nothing is left to review here.", { isNote: true });
  visitedIds.push(id);
  await navigateToDroplet(id);
}

async function showPreviousItem() {
  if (visitedIds.at(-1) === state.selectedId && visitedIds.length > 1) visitedIds.pop();
  if (visitedIds.length) await navigateToDroplet(visitedIds.at(-1));
}

/** Gets the droplet that an edit applies to: the selected one, in the frame on screen. Otherwise says why not. */
function requireDroplet() {
  const droplet = getShownDroplet();
  if (state.selectedId === null) showMessage("Select a droplet first.");
  else if (!droplet) showMessage(`The selected track is not shown in frame ${state.frame}, so nothing was changed.`);
  return droplet;
}

/** Gets the selected candidate. It never waits for loading, so that a verdict applies only to a link on screen. */
function requireCandidate() {
  const droplet = requireDroplet();
  const candidate = droplet?.candidates[state.candidateIndex];
  if (droplet && !candidate) showMessage("This droplet has no candidate in an earlier frame.");
  if (!candidate || state.tab === "droplet") return candidate;
  showMessage("Look at the link on the Inspect tab first.");
}

/** Saves an edit of the selected droplet, and advances the queue if the edit resolves its current item. */
async function submitEdit(action, fields = {}) {
  await waitForDroplet();
  const droplet = requireDroplet();
  if (!droplet) return;
  const status = await saveCorrection({ action, id: droplet.id, ...fields });
  const isResolved = action === "remove" || "cells" in fields === (getElement("queue-kind").value === "cell_counts");
  if (visitedIds.at(-1) === droplet.id && isResolved) await showNextItem();
  await renderStatus(status);
}

async function submitVerdict(verdict) {
  const candidate = requireCandidate();
  if (candidate) await submitEdit(verdict, { earlier_id: candidate.id });
}

/** Verifies the link on screen, and then shows the other link of the swap, which needs a verdict of its own. */
async function swapPredecessors() {
  const candidate = requireCandidate();
  if (!candidate) return;
  const { id, candidates } = state.droplet;
  if (candidate.other_successor_id === null || state.candidateIndex === 0) {
    return showMessage("To swap, select another candidate that is linked to a different droplet.");
  }
  const status = await saveCorrection({ action: "true", id, earlier_id: candidate.id });
  await navigateToDroplet(candidate.other_successor_id, { proposedId: candidates[0].id });
  await renderStatus(status);
  showMessage("Saved. This is the other link of the swap: press T if it is true as well.", { isNote: true });
}

async function undoCorrection() {
  const { description, id, status } = await fetchJson("undo", {});
  showMessage(`Undid ${description}.`, { isNote: true });
  if (visitedIds.includes(id)) visitedIds = visitedIds.slice(0, visitedIds.indexOf(id) + 1);
  await Promise.all([renderStatus(status), id !== null && navigateToDroplet(id)]);
}

async function startRelinking() {
  await waitForDroplet();
  if (!requireDroplet()) return;
  if (state.frame === getFrames(state.position)[0]) return showMessage("There is no earlier frame.");
  updateState({ mode: "relink" });
  stepFrame(-1);
}

/** Returns to the selected droplet's frame. */
export function stopRelinking() {
  return updateState({ mode: "select", frame: state.droplet.frame });
}

/**
 * Links the selected droplet to one that the user clicked.
 * @param {number} earlierId
 */
export async function relinkTo(earlierId) {
  await stopRelinking();
  await submitEdit("true", { earlier_id: earlierId });
}

async function startCounting() {
  await waitForDroplet();
  if (requireDroplet()) updateState({ mode: "count" });
}

/**
 * Sets the selected droplet's cell count, in its whole track or in the frame on screen.
 * @param {number} cells
 */
export function setCellCount(cells) {
  return submitEdit(getElement("whole-track").checked ? "count_track" : "count", { cells });
}

/** Keyed by the buttons' data-action attributes. Undo is queued, since it does not depend on what is on screen. */
export const ACTIONS = {
  true: { key: "t", run: () => runExclusively(() => submitVerdict("true")) },
  unsure: { key: "u", run: () => runExclusively(() => submitVerdict("unsure")) },
  false: { key: "f", run: () => runExclusively(() => submitVerdict("false")) },
  cut: { key: "x", run: () => runExclusively(() => submitEdit("cut")) },
  swap: { key: "s", run: () => runExclusively(swapPredecessors) },
  relink: { key: "r", run: () => runExclusively(startRelinking) },
  count: { key: "c", run: () => runExclusively(startCounting) },
  remove: { key: "d", run: () => runExclusively(() => submitEdit("remove")) },
  add: { key: "a", run: () => updateState({ mode: state.mode === "add" ? "select" : "add" }) },
  exclude: { key: "e", run: () => updateState({ mode: state.mode === "exclude" ? "select" : "exclude" }) },
  next: { key: "n", run: () => runExclusively(showNextItem) },
  back: { key: "b", run: () => runExclusively(showPreviousItem) },
  undo: { key: "z", run: () => enqueueAction(undoCorrection) },
};

function renderCellCountButtons() {
  const buttons = CELL_COUNT_BUTTONS.map((cells) => {
    const className = cells === state.droplet?.cells ? "current" : "";
    return createElement("button", { className, onclick: () => runExclusively(() => setCellCount(cells)) }, cells);
  });
  getElement("counts").replaceChildren(...buttons);
}

for (const button of queryElements("[data-action]")) button.onclick = ACTIONS[button.dataset.action].run;
getElement("labels").onclick = () => downloadFile("labels", "labels.csv");
getElement("queue-kind").onchange = () => {
  visitedIds = [];
  enqueueAction(showNextItem);
};

subscribe(["droplet"], renderCellCountButtons);
