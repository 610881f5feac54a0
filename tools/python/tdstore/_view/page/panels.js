// The player's cameras, plots and texts. Each has an element, and shows its key's value at a step.

import { unpack } from "./ask.js";
import { Chart, rangeOf } from "./chart.js";
import { count, el, fill, number, typeOf } from "./dom.js";

const NOT_FILLED = "not filled";
const COLOURS = 8;

const heading = (key, ...more) =>
  el(".heading", el("h2.name", key.name), el("span.faint", typeOf(key)), more);

export function cameraPanel(key) {
  const down = Math.ceil(key.frames / key.across);
  const [width, height] = [key.width / key.across, key.height / down];
  const gap = Math.ceil(width / 60);
  const canvas = el("canvas", {
    width: key.width + gap * (key.across - 1),
    height: key.height + gap * (down - 1),
    ariaLabel: key.name,
  });
  const context = canvas.getContext("2d");
  canvas.classList.toggle("small", width < 300);
  const cuts = [
    key.frames < key.all_frames && `the first ${key.frames} of ${count(key.all_frames)} frames`,
    key.stride > 1 && `1 pixel in ${key.stride} each way`,
  ];
  const aside = el("span.faint");
  return {
    key,
    element: el("section.card.camera", heading(key, aside), canvas),
    show(image) {
      fill(aside, image ? cuts.filter(Boolean).join(", ") : NOT_FILLED);
      context.clearRect(0, 0, canvas.width, canvas.height);
      for (let frame = 0; image && frame < key.frames; ++frame) {
        const [x, y] = [frame % key.across, Math.floor(frame / key.across)];
        const place = [x * (width + gap), y * (height + gap), width, height];
        context.drawImage(image, x * width, y * height, width, height, ...place);
      }
    },
  };
}

export function textPanel(key) {
  const text = el(".text");
  return {
    key,
    element: el("section.card.words", heading(key), text),
    show: (value) => fill(text, value ?? el("span.faint", NOT_FILLED)),
  };
}

// `first` and `last` are steps. Pressing on the plot calls `seek`.
export function plotPanel(key, { first, last, hidden }, seek) {
  const values = unpack(key.values);
  const points = values.length / key.lines;
  const isFlag = key.type === "bool";
  const chart = new Chart([first, Math.max(last, first + 1)], isFlag ? [0, 1] : rangeOf(values), {
    xTicks: 8,
    yTicks: isFlag ? 1 : 3,
    isWholeY: key.is_whole,
  });
  const asSteps = (runs) => runs.map((run) => run.map((offset) => first + offset - 0.5));
  chart.bands("hidden-rows", asSteps(hidden));
  chart.bands("bad-rows", asSteps(key.bad));
  for (let line = 0; line < key.lines; ++line) {
    const point = (i) => [
      Math.min(first + i * key.steps_to_a_point, last),
      values[i * key.lines + line],
    ];
    chart.line(`c${line % COLOURS}`, points, point, key.is_whole);
  }
  chart.area.append(el(".cursor"));
  chart.area.onpointerdown = chart.area.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    if (event.type === "pointerdown") chart.area.setPointerCapture(event.pointerId);
    seek(Math.min(Math.max(Math.round(chart.xAt(event)), first), last));
  };

  const lines = [...chart.area.querySelectorAll(".line")];
  const single = (chosen) =>
    lines.forEach((line, i) => line.classList.toggle("dim", (chosen ?? i) !== i));
  const readings = lines.map(() => el("span.reading"));
  const legend = readings.map((reading, i) =>
    key.lines === 1
      ? reading
      : el(
          `span.entry.c${i % COLOURS}`,
          { onpointerenter: () => single(i), onpointerleave: () => single() },
          el("b", i),
          reading,
        ),
  );
  const cuts = [
    key.lines < key.elements && `the first ${key.lines} elements`,
    key.stride > 1 && `1 step in ${key.stride}`,
    key.type.startsWith("complex") && "magnitudes",
  ];
  const aside = el("span.faint", cuts.filter(Boolean).join(", "));
  const size = isFlag ? "flag" : key.lines === 1 ? "single" : "several";
  const legendBox = el(".legend", legend);
  let longest = 0;
  return {
    key,
    element: el(
      `section.plot.${size}`,
      heading(key, aside, key.lines === 1 && legend),
      chart.element,
      key.lines > 1 && legendBox,
    ),
    show(numbers) {
      const text = (value) => (isFlag ? String(value !== 0) : number(value, key.lines > 1 ? 4 : 6));
      readings.forEach(
        (reading, i) => (reading.textContent = numbers ? text(numbers[i]) : NOT_FILLED),
      );
      // The columns grow to fit, since a number that is cut short reads as another number.
      longest = Math.max(longest, ...readings.map((reading) => reading.textContent.length));
      legendBox.style.setProperty("--longest", `${longest + 4}ch`);
    },
  };
}
