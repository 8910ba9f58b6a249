/** @file The server's status, and the submission of corrections. */

import { fetchJson } from "./api.js";
import { getElement, showMessage } from "./dom.js";
import { formatNumber } from "./format.js";
import { getFrames, run, state, updateState } from "./state.js";

const POLL_INTERVAL_MS = 700;

let pollTimer;

/**
 * Shows the server's status, and polls it until the tables are up to date and the acquisition is over.
 * @param {import("./api.js").Status} status
 */
export async function renderStatus(status) {
  if (status.version < state.version) return; // A poll was overtaken by an edit.
  const { version, correction_count: count, last_correction: description, is_up_to_date: isUpToDate, error } = status;
  const text = count ? `${formatNumber(count)} correction${count > 1 ? "s" : ""} saved` : "No corrections";
  Object.assign(getElement("undo"), { disabled: count === 0, title: count ? `Undo ${description}` : "" });
  getElement("status").textContent = isUpToDate ? text : `${text} · updating tables…`;
  if (error) showMessage(error, { persistent: true });
  clearTimeout(pollTimer);
  if ((!isUpToDate || status.is_live) && !error) pollTimer = setTimeout(refreshStatus, POLL_INTERVAL_MS);
  const changes = status.movie_version > run.status.movie_version ? await loadNewFrames() : {};
  await updateState({ status, version, ...changes });
}

/** Fetches the frames that an acquisition has added, and returns the change of state that follows the newest. */
async function loadNewFrames() {
  const grown = await fetchJson("run");
  const describeLayout = ({ movie, positions }) => JSON.stringify([movie.channels, Object.keys(positions)]);
  if (describeLayout(grown) !== describeLayout(run)) location.reload();
  const showsNewest = state.selectedId === null && state.frame === getFrames(state.position).at(-1);
  Object.assign(run, grown);
  return showsNewest ? { frame: getFrames(state.position).at(-1) } : {};
}

/** Fetches and shows the server's status. */
export async function refreshStatus() {
  await renderStatus(await fetchJson("status"));
}

/**
 * Saves a correction, and says what was saved.
 * @param {object} edit As `Edit` in review/edits.py.
 * @returns {Promise<import("./api.js").Status>} To be passed to `renderStatus`.
 */
export async function saveCorrection(edit) {
  const status = await fetchJson("correct", edit);
  showMessage(`Saved ${status.last_correction}.`, { isNote: true });
  return status;
}

let lastAction = Promise.resolve();
let actionCount = 0;

/**
 * Runs an action after those in progress.
 * @param {() => unknown} action
 */
export async function enqueueAction(action) {
  actionCount++;
  document.body.ariaBusy = "true";
  lastAction = lastAction.then(action, action);
  try {
    await lastAction;
  } finally {
    document.body.ariaBusy = String(--actionCount > 0);
  }
}

/**
 * Runs an action unless another is in progress: a queued key press would edit a droplet that the user has not seen.
 * @param {() => unknown} action
 */
export function runExclusively(action) {
  if (actionCount > 0) return;
  showMessage("");
  return enqueueAction(action);
}
