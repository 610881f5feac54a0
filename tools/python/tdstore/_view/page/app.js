// The header, and the choice of a view by the address.

import { address, follow, link, problem, remember } from "./ask.js";
import { counted, el, fill } from "./dom.js";
import { showEpisodes } from "./episodes.js";
import { showKeys } from "./keys.js";
import { showOverview, writes } from "./overview.js";
import { showPlayer } from "./player.js";

const byId = (id) => document.getElementById(id);
let leave = new AbortController();
let summary = null; // the newest, or null after an error
let onSummary = null;

function showView() {
  leave.abort();
  leave = new AbortController();
  const values = address();
  const isPlayer = "episode" in values || "row" in values;
  const tab = isPlayer ? "episodes" : (values.view ?? "overview");
  for (const anchor of document.querySelectorAll("nav a")) {
    anchor.ariaCurrent = anchor.id === tab ? "page" : null;
    anchor.href = link({ view: anchor.id === "overview" ? null : anchor.id });
  }
  const root = el(".view");
  document.querySelector("main").replaceChildren(root);
  const show = tab === "episodes" ? showEpisodes : tab === "keys" ? showKeys : showOverview;
  onSummary = (isPlayer ? showPlayer : show)(root, leave.signal);
  if (summary) onSummary?.(summary);
}

function stateOf({ is_store, kind, writers, is_finished, is_clean }) {
  if (!is_store) return el("span.mark", kind);
  if (writers > 0) return el("span.mark.open", `live, ${counted(writers, "writer")}`);
  if (!is_clean) return el("span.mark.cut", "not closed by its last writer");
  return el("span.mark", is_finished ? "finished" : "closed");
}

const askForSummary = follow(
  "summary",
  () => ({}),
  new AbortController().signal,
  (reply) => {
    const hadFailed = byId("state").querySelector(".bad");
    summary = reply;
    writes.note(reply);
    document.title = `${reply.path.split("/").findLast(Boolean)} · tdstore`;
    fill(byId("path"), el("bdi", { title: reply.path }, reply.path));
    fill(byId("state"), stateOf(reply));
    hadFailed ? showView() : onSummary?.(reply);
  },
  (error) => {
    summary = onSummary = null;
    leave.abort();
    fill(byId("state"), el("span.mark.bad", "unavailable"));
    fill(document.querySelector("main"), problem(error));
  },
);

byId("find").addEventListener("input", (event) => {
  remember({ ...address(), find: event.target.value });
  showView();
  askForSummary();
});

function followAddress() {
  const find = address().find ?? "";
  if (byId("find").value !== find || !summary) askForSummary();
  byId("find").value = find;
  showView();
}
addEventListener("hashchange", followAddress);
byId("find").value = address().find ?? "";
showView();
