// Plots, in SVG that stretches to its box. So they need no redrawing for a new size or theme.

import { el, number } from "./dom.js";

const SIDE = 1000;

// The ends of the finite values, apart even if all are the same.
export function rangeOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) return [0, 1];
  const margin = Math.abs(low) || 1;
  return low < high ? [low, high] : [low === 0 ? 0 : low - margin, high + margin];
}

// Round values within the range, about `wanted` of them.
function ticks([low, high], wanted, isWhole) {
  const rough = high / wanted - low / wanted || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(power * [1, 2, 5, 10].find((k) => k * power * 1.3 >= rough), +isWhole);
  const first = Math.ceil(low / step);
  const all = Array.from({ length: 2 * wanted }, (_, i) => (first + i) * step + 0);
  return [...new Set(all.filter((value) => value <= high + step / 1e6))];
}

function tickText(value, all) {
  const step = all.length > 1 ? all[1] - all[0] : Math.abs(value) || 1;
  const largest = Math.max(...all.map(Math.abs), step);
  const digits = Math.min(Math.floor(Math.log10(largest)) - Math.floor(Math.log10(step)) + 2, 15);
  if (largest < 1e4 || largest >= 1e15) return number(Number(value.toPrecision(digits)), digits);
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits });
}

export class Chart {
  #svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  #x;
  #y;

  // `x` and `y` are ranges. The counts of ticks are rough, and 0 leaves that axis out.
  constructor(x, y, { xTicks = 6, yTicks = 4, isWholeX = true, isWholeY = false } = {}) {
    [this.#x, this.#y] = [x, y];
    this.#svg.setAttribute("viewBox", `0 0 ${SIDE} ${SIDE}`);
    this.#svg.setAttribute("preserveAspectRatio", "none");
    this.area = el(".area", this.#svg);
    this.element = el(".chart", this.area);
    const levels = yTicks ? ticks(y, yTicks, isWholeY) : [];
    this.#path("grid", levels.map((level) => `M0 ${this.#down(level)}H${SIDE}`).join(""));
    for (const level of levels)
      this.area.append(el("span.y", { style: { top: this.top(level) } }, tickText(level, levels)));
    const places = xTicks ? ticks(x, xTicks, isWholeX) : [];
    for (const place of places)
      this.area.append(
        el("span.x", { style: { left: this.left(place) } }, tickText(place, places)),
      );
  }

  left(x) {
    return `${this.#across(x) / 10}%`;
  }

  top(y) {
    return `${this.#down(y) / 10}%`;
  }

  // The x under the pointer.
  xAt(event) {
    const box = this.area.getBoundingClientRect();
    return this.#x[0] + ((event.clientX - box.left) / box.width) * (this.#x[1] - this.#x[0]);
  }

  // `point(i)` gives x and y. A y that is not finite leaves a gap.
  line(kind, length, point, isStepped = false) {
    let path = "";
    for (let i = 0, isDrawing = false; i < length; ++i) {
      const [x, y] = point(i);
      const [across, down] = [this.#across(x), this.#down(y)];
      if (Number.isFinite(y)) {
        if (!isDrawing) path += `M${across} ${down}h0`;
        else path += isStepped ? `H${across}V${down}` : `L${across} ${down}`;
      }
      isDrawing = Number.isFinite(y);
    }
    this.#path(`line ${kind}`, path);
  }

  dots(kind, xs, ys) {
    this.#path(
      kind,
      Array.from(xs, (x, i) => `M${this.#across(x)} ${this.#down(ys[i])}h0`).join(""),
    );
  }

  // Over the whole height, from each start to its stop.
  bands(kind, runs) {
    const band = ([start, stop]) => {
      const [left, right] = [start, stop].map((x) => Math.min(Math.max(this.#across(x), 0), SIDE));
      return `M${left} 0H${right}V${SIDE}H${left}z`;
    };
    if (runs.length) this.#path(kind, runs.map(band).join(""));
  }

  // The halves keep the largest numbers from overflowing.
  #across(x) {
    const [low, high] = this.#x;
    return Math.round(10 * SIDE * ((x / 2 - low / 2) / (high / 2 - low / 2))) / 10;
  }

  #down(y) {
    const [low, high] = this.#y;
    return Math.round(SIDE * (1 - (y / 2 - low / 2) / (high / 2 - low / 2)));
  }

  #path(kind, steps) {
    const path = document.createElementNS(this.#svg.namespaceURI, "path");
    path.setAttribute("class", kind);
    path.setAttribute("d", steps);
    this.#svg.append(path);
  }
}
