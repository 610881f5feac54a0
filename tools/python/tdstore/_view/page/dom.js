// Making elements and writing numbers. Strings always become text, and never markup.

const MEANINGS = {
  complete: "It has ended, and has lost no row",
  open: "Its writer may go on with it",
  cut: "Its writer closed or died before it ended",
  "start lost": "Its first steps have been evicted, or were never in the data",
  hidden: "No sample, subset or export has its rows",
  "partly hidden": "Some of its rows are in no sample, subset or export",
};

// `spec` is a tag and its classes, as in "td.number". A plain object among the parts sets properties.
export function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) {
      const { style, ...properties } = part;
      Object.assign(element, properties);
      Object.assign(element.style, style);
    } else if (part || part === 0) {
      element.append(part);
    }
  }
  return element;
}

// It keeps the nodes that are there if they are the same, so that a click or a selection survives.
export function fill(parent, ...parts) {
  const fresh = [...el("", parts).childNodes];
  const old = [...parent.childNodes];
  if (fresh.length !== old.length) return parent.replaceChildren(...fresh);
  fresh.forEach((node, i) => node.isEqualNode(old[i]) || old[i].replaceWith(node));
}

export const note = (...parts) => el("p.note", parts);
export const message = (title, ...parts) => el(".message", el("h2", title), el("p", parts));
export const card = (title, aside, ...parts) =>
  el("section.card", el(".heading", el("h2", title), el("span.faint", aside)), parts);
export const marks = (names) =>
  names.map((name) => el(`span.mark.${name.replace(" ", "-")}`, { title: MEANINGS[name] }, name));
export const bar = (share) => el(".bar", el("", { style: { width: `${100 * share}%` } }));

// A heading that begins with ">" is of a column of numbers.
export function table(headings, rows) {
  const cell = (tag, i, part) => el(headings[i][0] === ">" ? `${tag}.number` : tag, part);
  return el(
    "table",
    el(
      "thead",
      el(
        "tr",
        headings.map((heading, i) => cell("th", i, heading.replace(/^>/, ""))),
      ),
    ),
    el(
      "tbody",
      rows.map((row) =>
        el(
          "tr",
          row.map((part, i) => cell("td", i, part)),
        ),
      ),
    ),
  );
}

export const count = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share)}%`;
export const typeOf = (key) => key.type + (key.shape.length ? ` [${key.shape.join(", ")}]` : "");
export const moreKeys = (more) =>
  more > 0 && note(`Not shown: ${counted(more, "more key")}. “Find keys” chooses among them.`);

// The server sends NaN, the infinities and very large whole numbers as strings.
export function number(given, digits = 5) {
  if (given === null || given === undefined) return "–";
  if (typeof given === "string" && /^-?\d+$/.test(given)) return count(BigInt(given));
  const value = Number(given);
  if (Number.isSafeInteger(value)) return count(value);
  if (!Number.isFinite(value)) return String(value);
  if (Math.abs(value) >= 1e9 || Math.abs(value) < 1e-4)
    return Number(value.toPrecision(digits)).toExponential();
  // Zeros in place of whole digits would look exact: 123456.5 must not read as 123,500.
  const whole = Math.floor(Math.log10(Math.abs(value))) + 1;
  return value.toLocaleString("en-US", { maximumSignificantDigits: Math.max(digits, whole) });
}

export function size([bytes, isEstimate]) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 5);
  const unit = ["B", "kB", "MB", "GB", "TB", "PB"][power];
  return `${isEstimate ? "~" : ""}${number(bytes / 1000 ** power, 3)} ${unit}`;
}

export const sentence = (text) =>
  text.replace(/^[a-z]/, (letter) => letter.toUpperCase()).replace(/[^.]$/, "$&.");
