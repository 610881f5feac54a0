// One episode, or the rows of data that has no episodes. Everything on show is of one step, which
// comes in one answer, so the cameras cannot drift apart.

import { address, ask, follow, go, link, problem, remember, unpack } from "./ask.js";
import { count, counted, el, fill, marks, moreKeys, number, sentence } from "./dom.js";
import { cameraPanel, plotPanel, textPanel } from "./panels.js";

const RATES = [1, 2, 5, 10, 15, 30, 60];
const STEPS_AHEAD = 4; // that are on their way while it plays, to hide a tunnel's delay
const KEYS_HELP = "Space plays · ← → step, by 10 with Shift · Home, End · P, N change the episode";

let chosenRate = null; // it outlasts an episode

class Player {
  #root;
  #signal;
  #episode = address().episode;
  #stretch = null; // the server's newest
  #rows = [];
  #panels = [];
  #wanted = Number(address().step ?? address().row ?? 0); // the step that the user asked for
  #isFetching = false;
  #playing = null; // a token for the loop that plays
  #askForStretch;
  #addressTimer = null;

  #title = el(".title");
  #notice = el("p.notice");
  #position = el("span.position");
  #body = el(".stage");
  #button = el("button.play", { onclick: () => this.#toggle() }, "Play");
  #slider = el("input", {
    type: "range",
    ariaLabel: "Step",
    oninput: (event) => this.#seek(+event.target.value),
  });
  #rate = el("select", {
    ariaLabel: "Steps a second",
    onchange: (event) => (chosenRate = +event.target.value),
  });
  #earlier = el("button", { onclick: () => this.#seek(this.#stretch.first - 1) }, "Earlier");
  #later = el("button", { onclick: () => this.#seek(this.#last + 1) }, "Later");
  #parts = [
    el(
      ".controls",
      this.#title,
      el("span.status.help", KEYS_HELP),
      this.#sideButton("previous", "Previous"),
      this.#sideButton("next", "Next"),
    ),
    el(
      ".transport",
      this.#button,
      this.#earlier,
      this.#slider,
      this.#later,
      this.#position,
      this.#rate,
    ),
    this.#notice,
    this.#body,
  ];

  constructor(root, signal) {
    [this.#root, this.#signal] = [root, signal];
    const asked = address().step ?? address().row;
    const values = () => {
      const step = this.#stretch ? this.#wanted : asked; // so that the server checks what was typed
      return this.#episode ? { episode: this.#episode, step } : { row: step };
    };
    this.#askForStretch = follow(
      "stretch",
      values,
      signal,
      (reply) => this.#take(reply),
      (error) => this.#fail(error),
    );
    addEventListener("keydown", (event) => this.#press(event), { signal });
    this.offerRates();
  }

  offerRates(fps) {
    const rate = chosenRate ?? fps ?? 30;
    const rates = [...new Set([...RATES, rate])].sort((a, b) => a - b);
    fill(
      this.#rate,
      rates.map((value) => el("option", { value }, `${number(value)} steps/s`)),
    );
    this.#rate.value = rate;
  }

  get #last() {
    return this.#stretch.first + this.#rows.length - 1;
  }

  #has(step) {
    return step >= this.#stretch.first && step <= this.#last;
  }

  #sideButton(side, label) {
    return el(
      "button",
      { name: side, hidden: !this.#episode, onclick: () => this.#goTo(side) },
      label,
    );
  }

  async #goTo(side) {
    try {
      const { episode } = await ask("neighbour", { episode: this.#episode, side }, this.#signal);
      episode === null ? fill(this.#notice, `There is no ${side} episode.`) : go({ episode });
    } catch (error) {
      fill(this.#notice, sentence(error.message));
    }
  }

  #fail(error) {
    this.#pause();
    this.#stretch = null;
    fill(
      this.#root,
      problem(error, " ", el("a", { href: link({ view: "episodes" }) }, "See the episodes")),
    );
  }

  #take(reply) {
    if (reply.is_at) return location.replace(link(reply.is_at));
    const isFirst = !this.#stretch;
    [this.#stretch, this.#rows] = [reply, unpack(reply.rows)];
    const [start, stop] = reply.steps;
    if (isFirst) this.#root.replaceChildren(...this.#parts);
    const unit = this.#episode ? "Step" : "Row";
    const isNamed = !isFirst || "step" in address() || "row" in address();
    if (this.#wanted < start && isNamed)
      fill(
        this.#notice,
        `${unit} ${count(this.#wanted)} has been evicted, so this is the oldest that is left.`,
      );
    if (this.#wanted >= stop)
      fill(
        this.#notice,
        `There is no ${unit.toLowerCase()} ${count(this.#wanted)}, so this is the last one.`,
      );
    this.#wanted = Math.min(Math.max(this.#wanted, start), stop - 1);
    this.#showTitle(reply);
    Object.assign(this.#slider, { min: reply.first, max: this.#last });
    this.#earlier.hidden = this.#later.hidden = this.#rows.length === stop - start;
    [this.#earlier.disabled, this.#later.disabled] = [
      reply.first === start,
      this.#last === stop - 1,
    ];
    this.#layOut(reply);
    if (!this.#playing) this.#fetchWanted();
  }

  #showTitle({ episode }) {
    if (!episode)
      return fill(
        this.#title,
        el("h1", `Rows ${count(this.#stretch.first)} to ${count(this.#last)}`),
      );
    const total = episode.return !== null && `, return ${number(episode.return)}`;
    fill(
      this.#title,
      el("h1", `Episode ${episode.id}`),
      el("span", counted(episode.length, "step"), total),
      marks(episode.marks),
    );
  }

  // Cameras and texts stay as they are while an open episode grows, so that they do not flicker.
  #layOut({ cameras, texts, plots, first, hidden, more_keys }) {
    const kept = (make) => (key) =>
      this.#panels.find((panel) => JSON.stringify(panel.key) === JSON.stringify(key)) ?? make(key);
    const side = [...cameras.map(kept(cameraPanel)), ...texts.map(kept(textPanel))];
    const range = { first, last: this.#last, hidden };
    const charts = plots.map((key) => plotPanel(key, range, (step) => this.#seek(step)));
    const elements = (panels) => panels.map((panel) => panel.element);
    if (!this.#body.firstChild) this.#body.append(el(".side"), el(".card.plots"));
    const [sideBox, plotBox] = this.#body.children;
    if (
      side.length !== sideBox.children.length ||
      side.some((panel) => !this.#panels.includes(panel))
    )
      sideBox.replaceChildren(...elements(side));
    sideBox.dataset.cameras = Math.min(cameras.length, 3);
    plotBox.replaceChildren(...elements(charts), ...[moreKeys(more_keys)].filter(Boolean));
    this.#panels = [...side, ...charts];
  }

  async #fetch(step, isPlaying) {
    const row = this.#rows[step - this.#stretch.first];
    const cameras = this.#stretch.cameras;
    try {
      const values = new Map(
        (await ask("step", { row, playing: isPlaying || null }, this.#signal)).values,
      );
      const decode = async ({ name }) => {
        if (!values.get(name)) return;
        const image = el("img", { src: values.get(name) });
        await image.decode();
        values.set(name, image);
      };
      await Promise.all(cameras.map(decode));
      return { step, row, values };
    } catch (error) {
      return { step, row, error };
    }
  }

  #show({ step, row, values, error }) {
    if (!this.#stretch || this.#signal.aborted) return;
    this.#body.classList.toggle("stale", !!error);
    if (error) return fill(this.#notice, sentence(error.message));
    for (const panel of this.#panels) panel.show(values.get(panel.key.name));
    const { first, steps } = this.#stretch;
    this.#body.style.setProperty(
      "--cursor",
      `${(100 * (step - first)) / Math.max(this.#last - first, 1)}%`,
    );
    this.#slider.value = this.#wanted;
    const last = count(steps[1] - 1);
    fill(
      this.#position,
      this.#episode
        ? [`Step ${count(step)} / ${last}`, el("span.faint", ` row ${row}`)]
        : `Row ${row}`,
    );
    // Browsers limit how often the address may change.
    this.#addressTimer ??= setTimeout(() => {
      this.#addressTimer = null;
      if (this.#signal.aborted) return;
      remember(
        this.#episode ? { episode: this.#episode, step: this.#wanted } : { row: this.#wanted },
      );
    }, 150);
  }

  // One step is on its way at a time, so a quick drag skips those in between.
  async #fetchWanted() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (
      let step, stretch;
      this.#stretch && !this.#playing && (step !== this.#wanted || stretch !== this.#stretch);
    ) {
      [step, stretch] = [this.#wanted, this.#stretch];
      if (!this.#has(step)) {
        this.#askForStretch();
        break;
      }
      const fetched = await this.#fetch(step, false);
      if (!this.#playing) this.#show(fetched);
    }
    this.#isFetching = false;
  }

  #seek(step) {
    const [start, stop] = this.#stretch.steps;
    this.#pause();
    fill(this.#notice);
    this.#wanted = Math.min(Math.max(step, start), stop - 1);
    this.#fetchWanted();
  }

  #pause() {
    this.#playing = null;
    this.#button.textContent = "Play";
  }

  #toggle() {
    this.#playing ? this.#seek(this.#wanted) : this.#play();
  }

  // It shows every step, and slows down if they come too slowly. An open episode plays on as it grows.
  async #play() {
    const token = (this.#playing = {});
    const isOpen = () => this.#stretch.episode?.marks.includes("open");
    const isPlaying = () => this.#playing === token && !this.#signal.aborted;
    const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));
    this.#button.textContent = "Pause";
    fill(this.#notice);
    const isAtEnd = this.#wanted === this.#stretch.steps[1] - 1 && !isOpen();
    let next = isAtEnd ? this.#stretch.steps[0] : this.#wanted + 1;
    for (let coming = [], due = performance.now(); isPlaying(); ) {
      next = Math.max(next, this.#stretch.steps[0]);
      while (coming.length < STEPS_AHEAD && this.#has(next)) coming.push(this.#fetch(next++, true));
      if (!coming.length) {
        if (next >= this.#stretch.steps[1] && !isOpen()) return this.#seek(this.#wanted);
        if (next < this.#stretch.steps[1] && this.#wanted !== next) {
          this.#wanted = next;
          this.#askForStretch();
        }
        await sleep(100);
        continue;
      }
      const fetched = await coming.shift();
      await sleep(due - performance.now());
      if (!isPlaying()) return;
      due = Math.max(due + 1000 / this.#rate.value, performance.now());
      this.#wanted = fetched.step;
      this.#show(fetched);
      if (fetched.error) this.#pause();
    }
  }

  #press(event) {
    const isTyping = event.target.matches?.("select, input:not([type=range])");
    if (!this.#stretch || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const stride = event.shiftKey ? 10 : 1;
    const action = {
      " ": () => this.#toggle(),
      ArrowLeft: () => this.#seek(this.#wanted - stride),
      ArrowRight: () => this.#seek(this.#wanted + stride),
      Home: () => this.#seek(0),
      End: () => this.#seek(Infinity),
      p: () => this.#episode && this.#goTo("previous"),
      n: () => this.#episode && this.#goTo("next"),
    }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

export function showPlayer(root, signal) {
  const player = new Player(root, signal);
  let hasRate = false;
  return ({ attrs }) => {
    const fps = Number(attrs.find(([name]) => name === "fps")?.[1]);
    if (!hasRate && fps > 0 && fps <= 1000) player.offerRates(fps);
    hasRate = true;
  };
}
