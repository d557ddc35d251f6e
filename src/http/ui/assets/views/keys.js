import { returnOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { byName, counted, number } from "../lib/format.js";
import {
  attempt,
  badge,
  button,
  confirmed,
  empty,
  heading,
  input,
  muted,
  notice,
  row,
  slot,
  table,
} from "../lib/parts.js";

import { noteInUrl } from "../lib/router.js";

/** Salt's lists, with the pending keys first. */
const LISTS = { minions_pre: "pending", minions_denied: "denied", minions_rejected: "rejected", minions: "accepted" };
const MAX_ROWS = 200;

/**
 * Salt takes globs, and a minion chooses its own id: `*` must stand for that one key. A list is not split at commas.
 * @param {string} id
 */
const exactMatch = (id) => [id.replace(/[*?[]/g, "[$&]")];

/**
 * @param {string} id
 * @param {string} list
 */
async function fingerprint(id, list) {
  const found = await returnOf("wheel", { fun: "key.finger", kwarg: { match: exactMatch(id) }, wait: 20 });
  const print = /** @type {Record<string, Record<string, string>> | null} */ (found)?.[list]?.[id];
  if (!print) throw new Error("the master no longer has this key");
  return print;
}

/** @param {import("../lib/router.js").Visit} visit */
export async function keysView({ query, signal }) {
  const [message, list] = [h("div", { class: "slot sticky" }), slot()];
  const summary = h("span");
  const searchField = input("key", {
    type: "search",
    placeholder: "Find a key",
    "aria-label": "Find a key",
    value: query.get("search"),
    oninput: () => {
      noteInUrl({ search: searchField.value });
      draw();
    },
  });
  /** @type {{ id: string, name: string, state: string }[]} */
  let keys = [];

  // Each listing is a wheel job, so this view does not refresh itself.
  async function load() {
    const lists = /** @type {Record<string, string[]>} */ (await returnOf("wheel", { fun: "key.list_all" }, signal));
    const named = Object.entries(LISTS).map(([name, state]) => ({ name, state, ids: lists[name] ?? [] }));
    keys = named.flatMap(({ ids, ...rest }) => ids.sort(byName).map((id) => ({ id, ...rest })));
    fill(summary, named.map(({ ids, state }) => `${number(ids.length)} ${state}`).join(" · "));
    draw();
  }

  /**
   * @param {"accept" | "reject"} verb
   * @param {(typeof keys)[number]} key
   */
  async function decide(verb, { id, name, state }) {
    const print = h("span", { role: "status" }, "Reading its fingerprint…");
    const readPrint = () =>
      fingerprint(id, name).then(
        (text) => fill(print, "Its fingerprint is ", h("code", {}, text), "."),
        (error) =>
          fill(
            print,
            h("strong", {}, "Its fingerprint could not be read, so you cannot check it here"),
            ` (${error.message}).`,
          ),
      );
    const isSure = await (verb === "accept"
      ? confirmed(
          `Accept the key of ${id}?`,
          ["It will get jobs, and its pillar. ", print],
          "Accept the key",
          "primary",
          readPrint(),
        )
      : confirmed(`Reject the key of ${id}?`, "It will get no jobs until its key is accepted.", "Reject the key"));
    if (!isSure) return;
    const kwarg = { match: exactMatch(id), ...(state !== "pending" && { [`include_${state}`]: true }) };
    await returnOf("wheel", { fun: `key.${verb}`, kwarg });
    await load();
    const isDone = keys.some((key) => key.id === id && key.state === `${verb}ed`);
    fill(message, notice(isDone ? "good" : "warn", `The key of ${id} is ${isDone ? "" : "not "}${verb}ed.`));
  }

  /** @param {(typeof keys)[number]} key */
  function keyRow(key) {
    const action = (/** @type {"accept" | "reject"} */ verb, /** @type {string} */ label) => {
      const control = button(
        label,
        attempt(message, () => decide(verb, key)),
        verb === "reject" ? "danger" : "",
      );
      control.ariaLabel = `${label} ${key.id}`;
      control.dataset.key = key.id;
      return key.state !== `${verb}ed` && control;
    };
    // A denied key claims the id of another key, so accepting or rejecting by id would affect both.
    const actions =
      key.state === "denied"
        ? muted("Another key has this id. Settle it with salt-key.")
        : row(action("accept", "Accept"), action("reject", "Reject"));
    return [h("code", {}, key.id), badge(key.state), actions];
  }

  function draw() {
    const found = keys.filter(({ id }) => id.toLowerCase().includes(searchField.value.trim().toLowerCase()));
    const advice = keys.length
      ? "No key has that in its id."
      : "A minion's key shows here when it first reaches the master.";
    fill(
      list,
      found.length
        ? table(["Minion", "Key", "Decide"], found.slice(0, MAX_ROWS).map(keyRow))
        : empty("No keys", advice),
      found.length > MAX_ROWS &&
        muted(`The first ${MAX_ROWS} of ${counted(found.length, "key")}. Search for the others.`),
    );
  }

  await load();
  const actions = h("div", { class: "inline" }, searchField, button("Refresh", attempt(message, load)));
  return [heading("Minion keys", { subtitle: summary, actions }), message, list];
}
