// The page's address, and its questions to the server.

import { fill, message, sentence } from "./dom.js";

const encoded = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
// The keys that the user has chosen stay chosen from view to view.
export const link = (values) => `#${encoded({ find: address().find, ...values })}`;
export const go = (values) => (location.hash = link(values));
export const remember = (values) => history.replaceState(null, "", link(values));

export function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; ++i) bytes[i] = letters.charCodeAt(i);
  return new Float64Array(bytes.buffer);
}

// With the tag of an earlier answer, it gives null if the answer is still the same.
export async function ask(question, values, signal, tag) {
  let response;
  try {
    response = await fetch(`${question}?${encoded({ find: address().find, ...values })}`, {
      signal,
      headers: tag ? { "If-None-Match": tag } : {},
    });
  } catch {
    throw new Error("The viewer does not answer. Check that it, and any tunnel, are still running");
  }
  if (response.status === 304) return null;
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reply = isJson ? await response.json() : { message: await response.text() };
  if (!response.ok) throw Object.assign(new Error(reply.message), { status: response.status });
  return { ...reply, tag: response.headers.get("ETag") };
}

export function problem(error, ...more) {
  const title = { 400: "That cannot be shown", 404: "Not found", 410: "Evicted" }[error.status];
  return message(title ?? "Something is wrong", sentence(error.message), more);
}

// Asks again and again until the signal aborts, and shows each answer that differs from the last.
// `values` is called each time. The function that it returns asks again at once.
export function follow(question, values, signal, show, fail) {
  let wake = () => {};
  let isHurried = false;
  (async () => {
    for (let tag = null, isBusy = false; !signal.aborted; ) {
      const start = performance.now();
      isHurried = false;
      try {
        const reply = await ask(question, values(), signal, tag);
        if (reply && !isHurried && !signal.aborted) {
          ({ tag, is_busy: isBusy } = reply);
          show(reply);
        }
      } catch (error) {
        [tag, isBusy] = [null, false];
        if (!signal.aborted) fail instanceof Element ? fill(fail, problem(error)) : fail(error);
      }
      // The rests leave most of the machine to the training, however large the store is.
      const taken = performance.now() - start;
      if (isHurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, isBusy ? taken / 8 : Math.max(1000, 4 * taken));
      });
      if (document.hidden) await new Promise(requestAnimationFrame);
    }
  })();
  return () => {
    isHurried = true;
    wake();
  };
}
