// Each key's histogram and figures, with links to the rows that have NaN or an infinity.

import { follow, link } from "./ask.js";
import { Chart } from "./chart.js";
import { bar, card, count, counted, el, fill, message, moreKeys } from "./dom.js";
import { number, percent, typeOf } from "./dom.js";
import { emptyMessage } from "./overview.js";

function histogram({ counts, first_edge, bin_width, is_whole }) {
  const edge = (bin) => Number(first_edge) + bin * bin_width;
  const isOneEach = is_whole && bin_width === 1;
  const shift = isOneEach ? 0.5 : 0;
  const tallest = Math.max(...counts);
  const isConstant = counts.length === 1 && !isOneEach;
  const chart = new Chart([edge(0) - shift, edge(counts.length) - shift], [0, tallest], {
    xTicks: isConstant ? 0 : 5,
    yTicks: 0,
    isWholeX: is_whole,
  });
  // With enough digits to tell the edges of a narrow range apart.
  const digits = Math.min(Math.ceil(Math.log10(Math.abs(edge(0)) / bin_width + 1)) + 3, 17);
  const edgeText = (bin) => number(edge(bin), Math.max(digits, 5) || 5);
  const column = (values, bin) => {
    const where = isOneEach ? edgeText(bin) : `${edgeText(bin)} up to ${edgeText(bin + 1)}`;
    const height = values && `max(${(100 * values) / tallest}%, 2px)`; // any count above zero shows
    return el(
      "",
      { title: `${where}: ${counted(values, "value")}` },
      el("", { style: { height } }),
    );
  };
  chart.area.append(el(".columns", counts.map(column)));
  return chart.element;
}

function badValues({ nans, infinities, bad_rows, by_row }) {
  const found = [nans && `${count(nans)} NaN`, infinities && `${count(infinities)} infinite`];
  const place = (id) => [" ", by_row ? el("a", { href: link({ row: id }) }, id) : String(id)];
  return el(
    "p.bad-values",
    el("strong", found.filter(Boolean).join(" and ")),
    `, first in ${by_row ? "row" : "item"}${bad_rows.length > 1 ? "s" : ""}`,
    bad_rows.map(place),
  );
}

function keyCard(key) {
  const figure = (name) => el("", el("dt", name), el("dd", number(key[name])));
  return card(
    el("span.name", key.name),
    typeOf(key),
    key.finite
      ? histogram(key)
      : el("p.note", key.share < 1 ? "Reading" : "It has no finite value."),
    key.finite > 0 && el("dl", ["min", "max", "mean", "std"].map(figure)),
    key.bad_rows.length > 0 && badValues(key),
    key.share < 1 && el(".progress", bar(key.share), `${percent(key.share)} read`),
  );
}

export function showKeys(root, signal) {
  let again = null;
  const values = () => {
    const asked = { again };
    again = null;
    return asked;
  };
  const readAgain = () => {
    again = 1;
    askNow();
  };
  const [status, button] = [el("span.status"), el("button", { onclick: readAgain }, "Read again")];
  const [controls, body] = [el(".controls", { hidden: true }, status, button), el(".histograms")];
  root.append(controls, body);

  function show({ keys, more_keys, ids, is_busy, is_store }) {
    const isEmpty = is_store && ids[0] === ids[1];
    controls.hidden = isEmpty || !keys.length;
    if (isEmpty) return fill(body, emptyMessage());
    if (!keys.length) return fill(body, message("No key to show", "No chosen key holds numbers."));
    const isBad = (key) => key.bad_rows.length > 0;
    const bad = keys.filter(isBad);
    const newer =
      ids[1] - Math.min(ids[1], ...keys.filter((key) => key.by_row).map((key) => key.stop));
    button.hidden = !is_store;
    fill(
      status,
      bad.length
        ? `NaN or infinite values are in ${counted(bad.length, "key")}${is_busy ? " so far" : ""}. `
        : !is_busy && "These keys have no NaN or infinite value. ",
      is_busy && "Reading the rows. ",
      newer > 0 && `The figures leave out the newest ${counted(newer, "row")}.`,
    );
    fill(body, [...bad, ...keys.filter((key) => !isBad(key))].map(keyCard), moreKeys(more_keys));
  }

  const askNow = follow("histograms", values, signal, show, body);
}
