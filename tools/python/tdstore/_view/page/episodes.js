// The table of episodes. The server sorts and filters, and sends one page.

import { address, follow, link, remember } from "./ask.js";
import { bar, count, counted, el, fill, marks, note, number } from "./dom.js";
import { emptyMessage, listing, noEpisodesMessage } from "./overview.js";

const PAGE_ROWS = 100;
const STATES = ["all", "complete", "open", "cut", "start lost", "hidden"];

export function showEpisodes(root, signal) {
  const change = (values) => {
    remember({ ...address(), page: null, ...values });
    askNow();
  };
  const input = (tag, name, properties, ...parts) => {
    const field = el(tag, { name, ...properties }, parts);
    field.value = address()[name] ?? field.value;
    field.oninput = () => change({ [name]: field.value });
    return field;
  };
  const limits = (name, title) =>
    el(
      "fieldset",
      title,
      ["min", "max"].map((end) =>
        input("input", `${end}_${name}`, {
          type: "number",
          step: "any",
          placeholder: end,
          ariaLabel: `${end} ${name}`,
        }),
      ),
    );
  let page = 0;
  const turn = (label, by) =>
    el("button", label, { onclick: () => change({ page: page + by || null }) });
  const [status, earlier, later] = [el("span.status"), turn("Previous", -1), turn("Next", 1)];
  const controls = el(
    ".controls",
    { hidden: true },
    el(
      "label",
      "Show",
      input(
        "select",
        "show",
        {},
        STATES.map((state) => el("option", state)),
      ),
    ),
    limits("length", "Length"),
    limits("return", "Return"),
    status,
    earlier,
    later,
  );
  const body = el("");
  root.append(controls, body);

  function heading(name, title) {
    const { sort = "id", order = "down" } = address();
    const isFalling = sort === name && order === "down";
    const onclick = () => change({ sort: name, order: isFalling ? "up" : "down" });
    const ariaSort = sort !== name ? null : isFalling ? "descending" : "ascending";
    return el("th.number", { ariaSort }, el("button", { name, onclick }, title));
  }

  function tableOf(rows) {
    const longest = Math.max(...rows.map((row) => row.length));
    const line = (row) =>
      el(
        "tr",
        { onclick: (event) => event.target.href || event.currentTarget.querySelector("a").click() },
        el("td.number", el("a", { href: link({ episode: row.id }) }, row.id)),
        el("td.number", number(row.return)),
        el("td.number", count(row.length)),
        el("td", bar(row.length / longest)),
        el("td", marks(row.marks)),
      );
    const headings = [
      heading("id", "Episode"),
      heading("return", "Return"),
      heading("length", "Length"),
    ];
    return el(
      "table.episodes",
      el("thead", el("tr", headings, el("th"), el("th", "State"))),
      el("tbody", rows.map(line)),
    );
  }

  function show(reply) {
    const isEmpty = reply.ids[0] === reply.ids[1];
    controls.hidden = isEmpty || !reply.has_episodes;
    if (controls.hidden) return fill(body, isEmpty ? emptyMessage() : noEpisodesMessage(reply.ids));
    const { start, rows, matches, episodes } = reply;
    page = start / PAGE_ROWS;
    earlier.disabled = page === 0;
    later.disabled = start + rows.length >= matches;
    fill(
      status,
      matches > rows.length && `${count(start + 1)}–${count(start + rows.length)} of `,
      matches < episodes && `${count(matches)} that match, among `,
      counted(episodes, "episode"),
      listing(reply) && ` so far (${listing(reply)})`,
    );
    fill(body, el("section.card", rows.length ? tableOf(rows) : note("No episode matches.")));
  }

  const askNow = follow("table", address, signal, show, body);
}
