/**
 * @file Entry point of the review app.
 *
 * `state.js` holds the observable state, `api.js` the HTTP client and `status.js` the queue of actions. Each UI module
 * attaches its event handlers and subscribes to the state when it is imported:
 *
 * - `map.js`, `overlay.js`, `selection.js`: the movie's tiles, all droplets, and the selected droplet
 * - `controls.js`, `navigation.js`, `keyboard.js`: time and display settings, search and URL, shortcuts
 * - `inspector.js`, `corrections.js`, `map-tools.js`: the selected droplet's details, its edits, and edits on the map
 * - `gates.js`, `gate-plot.js`, `track-list.js`: the gates' rules, their plot, and their tracks
 */

import { ApiError, fetchJson } from "./api.js";
import "./gate-plot.js";
import "./inspector.js";
import "./keyboard.js";
import "./track-list.js";
import { showMessage } from "./dom.js";
import { parseView, restoreSelection } from "./navigation.js";
import { notifyAllSubscribers, run, state } from "./state.js";
import { enqueueAction, renderStatus } from "./status.js";

addEventListener("unhandledrejection", (event) => {
  showMessage(event.reason.message);
  if (event.reason instanceof ApiError) event.preventDefault();
});

enqueueAction(async () => {
  const fragment = new URLSearchParams(location.hash.slice(1));
  state.gates = await fetchJson("gates");
  Object.assign(state, parseView(fragment));
  await notifyAllSubscribers();
  await renderStatus(run.status);
  await restoreSelection(fragment);
});
