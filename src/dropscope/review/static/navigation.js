/** @file Finding a track: in the search field, or by the URL fragment, which mirrors the view. */

import { buildQuery, fetchJson } from "./api.js";
import { getElement, showMessage } from "./dom.js";
import { findDropletAt } from "./overlay.js";
import { navigateToDroplet } from "./selection.js";
import { clampFrame, run, state, subscribe, updateState } from "./state.js";
import { enqueueAction } from "./status.js";

async function navigateToTrack(track, frame, tab) {
  await navigateToDroplet(await fetchJson(`track/${track}?${buildQuery({ frame })}`), { tab });
}

async function findQuery(query) {
  const [, track] = query.match(/^\s*(\d+)\s*$/) ?? [];
  if (track) return navigateToTrack(track, state.frame);
  const [, x, y] = query.match(/^\s*x?\s*(\d+\.?\d*)[\s,]+y?\s*(\d+\.?\d*)\s*$/) ?? [];
  if (!x) return showMessage("Type a track's number, or x and y in pixels.");
  const id = findDropletAt({ lng: Number(x), lat: Number(y) });
  return id === null ? showMessage(`Frame ${state.frame} has no droplet at x ${x}, y ${y}.`) : navigateToDroplet(id);
}

/**
 * Parses the position, frame, gate and tab that a URL fragment names, as changes of the state.
 * @param {URLSearchParams} fragment
 */
export function parseView(fragment) {
  const hasPosition = Object.hasOwn(run.positions, fragment.get("position"));
  const position = hasPosition ? Number(fragment.get("position")) : state.position;
  const frame = clampFrame(position, Number(fragment.get("frame") ?? state.frame));
  const gateName = state.gates.find(({ gate, error }) => gate.name === fragment.get("gate") && !error)?.gate.name;
  const tab = ["tracks", "gate"].find((name) => name === fragment.get("tab")) ?? "droplet";
  return { position, frame, gateName: gateName ?? null, tab };
}

/**
 * Selects the track that a URL fragment names.
 * @param {URLSearchParams} fragment
 */
export async function restoreSelection(fragment) {
  if (/^\d+$/.test(fragment.get("track"))) await navigateToTrack(fragment.get("track"), state.frame, state.tab);
}

function writeFragment() {
  const { position, frame, droplet, gateName, tab } = state;
  const query = buildQuery({
    position,
    frame,
    track: droplet?.track,
    gate: gateName,
    tab: tab === "droplet" ? null : tab,
  });
  history.replaceState(null, "", `#${query}`);
}

getElement("find-form").onsubmit = (event) => {
  event.preventDefault();
  const { value } = getElement("find");
  getElement("find").blur();
  showMessage("");
  enqueueAction(() => findQuery(value));
};
addEventListener("hashchange", ({ newURL }) => {
  const fragment = new URLSearchParams(new URL(newURL).hash.slice(1));
  enqueueAction(async () => {
    await updateState({ ...parseView(fragment), selectedId: null });
    await restoreSelection(fragment);
  });
});

subscribe(["position", "frame", "droplet", "gateName", "tab"], writeFragment);
