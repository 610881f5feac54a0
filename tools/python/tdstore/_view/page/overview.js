// The Overview: fill, write rate, returns and lengths, consumers, keys and attributes.

import { follow, go, link, unpack } from "./ask.js";
import { Chart, rangeOf } from "./chart.js";
import { bar, card, count, counted, el, fill, message, moreKeys, note } from "./dom.js";
import { number, percent, size, table } from "./dom.js";

// The write rate, from the summaries that have come since the page was opened.
export const writes = {
  last: null,
  rates: [],
  note({ seconds, ids, generation }) {
    if (seconds === null || this.last?.generation !== generation)
      [this.last, this.rates] = [null, []];
    if (seconds === null || (this.last && seconds - this.last.seconds < 0.5)) return;
    if (this.last) this.rates.push((ids[1] - this.last.stop) / (seconds - this.last.seconds));
    this.rates = this.rates.slice(-120);
    this.last = { seconds, stop: ids[1], generation };
  },
};

export const emptyMessage = () =>
  message("There are no rows yet", "They will appear here as soon as they are written.");

export const noEpisodesMessage = (ids) =>
  message(
    "This data has no episodes",
    "It has no “done”, “terminated” or “truncated” key, and nothing else marks where they end. ",
    ids[1] > ids[0] && el("a", { href: link({ row: ids[0] }) }, "Browse its rows"),
  );

export const listing = ({ share }) => share < 1 && `listing them, ${percent(share)} done`;

const figure = (name, value, ...more) =>
  el(".figure", el("h2", name), el("strong", value), el(".faint", more));

function rowsFigure({ ids: [start, stop], capacity, is_store }) {
  if (!capacity) return figure("Rows", count(stop - start), is_store && "The store grows");
  const share = (stop - start) / capacity;
  const evicted = start > 0 && `, ${count(start)} evicted`;
  return figure(
    "Rows",
    count(stop - start),
    `${percent(share)} of ${count(capacity)}`,
    evicted,
    bar(share),
  );
}

function rateFigure({ writers }) {
  const { rates } = writes;
  if (!rates.length)
    return figure("Write rate", "–", writers ? "Measuring" : "No writer is attached");
  const chart = new Chart([0, Math.max(rates.length - 1, 1)], rangeOf([0, ...rates]), {
    xTicks: 0,
    yTicks: 0,
  });
  chart.line("c0", rates.length, (i) => [i, rates[i]]);
  const rate = rates.at(-1);
  const shown = number(rate < 100 ? rate : Math.round(rate), 3);
  return figure("Write rate", [shown, el("small", " rows/s")], chart.element);
}

function sizeFigure({ size: [bytes, stored, isEstimate], key_count }) {
  const asRead = stored !== bytes && `, ${size([bytes, isEstimate])} as read`;
  return figure("Size", size([stored, isEstimate]), counted(key_count, "key"), asRead);
}

function consumersCard({ consumers }) {
  const rows = consumers.map(([name, members, done, held, waiting, awaited]) => [
    el("span.name", name),
    count(held + waiting),
    ...[waiting, held, done, members].map(count),
    el("span.name", awaited.join(", ")),
  ]);
  const headings = ["Name", ">Lag", ">Waiting", ">Held", ">Done", ">Members", "Waits for"];
  return rows.length > 0 && card("Consumers", "in rows", table(headings, rows));
}

function keysCard({ keys, more_keys, key_count, size: [, total] }) {
  const rows = keys.map((key) => [
    el("span.name", key.name),
    key.type,
    `[${key.shape.join(", ")}]${key.by_row ? "" : " in all"}`,
    key.size ? size([key.size[0], key.size[2]]) : "–",
    key.size ? size([key.size[1], key.size[2]]) : "–",
    bar(key.size && total ? key.size[1] / total : 0),
  ]);
  const headings = ["Key", "Type", "Shape of a row", ">As read", ">Stored", "Share"];
  const body = rows.length ? table(headings, rows) : note("No key has that text in its name.");
  return key_count > 0 && card("Keys", "", body, moreKeys(more_keys));
}

function attributesCard({ attrs, more_attrs }) {
  const rows = attrs.map(([name, value]) => [el("span.name", name), el("span.text", value)]);
  const more = more_attrs > 0 && note(`Not shown: ${counted(more_attrs, "more attribute")}.`);
  return rows.length > 0 && card("Attributes", "", table(["Name", "Value"], rows), more);
}

// A dot for each episode, or for an even sample of them, and a line through the means.
function curveCard(title, curve, reply) {
  const [ids, values, meanIds, means] = [curve.ids, curve.values, curve.mean_ids, curve.means].map(
    unpack,
  );
  if (!ids.length) return card(title, "", note("No complete episode has a value to plot yet."));
  const x = [Math.min(reply.ids[0], ids[0]), reply.ids[1]];
  const chart = new Chart(x, rangeOf([...values, ...means]), { isWholeY: curve === reply.length });
  chart.dots(ids.length > 200 ? "dots many" : "dots", ids, values);
  chart.line("mean", means.length, (i) => [meanIds[i], means[i]]);
  const tip = el(".tip");
  const nearest = (event) => {
    const box = chart.area.getBoundingClientRect();
    const distances = ids.map((id, i) =>
      Math.hypot(
        box.left + (parseFloat(chart.left(id)) * box.width) / 100 - event.clientX,
        box.top + (parseFloat(chart.top(values[i])) * box.height) / 100 - event.clientY,
      ),
    );
    return distances.indexOf(Math.min(...distances));
  };
  chart.area.onpointermove = (event) => {
    const i = nearest(event);
    fill(tip, el("span", `Episode ${ids[i]}: ${number(values[i])}`));
    Object.assign(tip.style, { left: chart.left(ids[i]), top: chart.top(values[i]) });
    tip.classList.toggle("leftward", ids[i] > (x[0] + x[1]) / 2);
    chart.area.append(tip);
  };
  chart.area.onpointerleave = () => tip.remove();
  chart.area.onclick = (event) => go({ episode: ids[nearest(event)] });
  const mean = `mean of the last ${curve.recent}: ${number(curve.recent_mean, 4)}`;
  return card(title, mean, chart.element, el(".axis", "rows written before the episode"));
}

function curveCards(reply) {
  if (reply.ids[0] === reply.ids[1] && !reply.has_episodes) return null;
  if (!reply.has_episodes) return noEpisodesMessage(reply.ids);
  if (reply.ids[0] === reply.ids[1]) return null;
  const noReward = note("There is no “reward” or “rewards” key, at the root or under “next”.");
  return [
    reply.reward_key
      ? curveCard("Episode return", reply.return, reply)
      : card("Episode return", "", noReward),
    curveCard("Episode length", reply.length, reply),
  ];
}

export function showOverview(root, signal) {
  const [figures, curves, tables] = [el(".figures"), el(".curves"), el(".tables")];
  let summary = null;
  let episodes = figure("Episodes", "…");
  root.append(figures, curves, tables);
  const showFigures = () =>
    summary &&
    fill(
      figures,
      rowsFigure(summary),
      rateFigure(summary),
      episodes.cloneNode(true),
      sizeFigure(summary),
    );
  const showCurves = (reply) => {
    episodes = reply.has_episodes
      ? figure(
          "Episodes",
          count(reply.episodes),
          listing(reply) || `${count(reply.complete)} complete`,
        )
      : figure("Episodes", "–");
    showFigures();
    fill(curves, curveCards(reply));
  };
  return (reply) => {
    // Finding a file's episodes can take a while, so the summary goes first.
    if (!summary) follow("curves", () => ({}), signal, showCurves, curves);
    summary = reply;
    showFigures();
    const isEmpty = reply.is_store && reply.ids[0] === reply.ids[1];
    fill(
      tables,
      isEmpty && emptyMessage(),
      consumersCard(reply),
      keysCard(reply),
      attributesCard(reply),
    );
  };
}
