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

/** Salt's lists, with those first that wait for a decision. */
const LISTS = { minions_pre: "pending", minions_denied: "denied", minions_rejected: "rejected", minions: "accepted" };
const MOST_SHOWN = 200;

/**
 * Salt takes globs, and a minion chooses its own id: `*` must stand for that one key. A list is not split at commas.
 * @param {string} id
 */
const exactly = (id) => [id.replace(/[*?[]/g, "[$&]")];

/**
 * @param {string} id
 * @param {string} list
 */
async function fingerprint(id, list) {
  const found = await returnOf("wheel", { fun: "key.finger", kwarg: { match: exactly(id) } }).catch(() => null);
  const print = /** @type {Record<string, Record<string, string>> | null} */ (found)?.[list]?.[id];
  return print ? [" Its fingerprint is ", h("code", {}, print), "."] : [];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function keysView({ signal }) {
  const [message, list] = [slot(), slot()];
  const summary = h("span");
  const sought = input("key", { type: "search", placeholder: "Find a key", "aria-label": "Find a key", oninput: draw });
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
    const isSure = await (verb === "accept"
      ? confirmed(
          `Accept the key of ${id}?`,
          ["It will get jobs, and its pillar.", ...(await fingerprint(id, name))],
          "Accept the key",
          "primary",
        )
      : confirmed(`Reject the key of ${id}?`, "It will get no jobs until its key is accepted.", "Reject the key"));
    if (!isSure) return;
    const kwarg = { match: exactly(id), ...(state !== "pending" && { [`include_${state}`]: true }) };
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
    // A denied key claims the id of another key, and a decision by id would fall on both.
    const actions =
      key.state === "denied"
        ? muted("Another key has this id. Settle it with salt-key.")
        : row(action("accept", "Accept"), action("reject", "Reject"));
    return [h("code", {}, key.id), badge(key.state), actions];
  }

  function draw() {
    const found = keys.filter(({ id }) => id.toLowerCase().includes(sought.value.trim().toLowerCase()));
    const advice = keys.length
      ? "No key has that in its id."
      : "A minion's key shows here when it first reaches the master.";
    fill(
      list,
      found.length
        ? table(["Minion", "Key", "Decide"], found.slice(0, MOST_SHOWN).map(keyRow))
        : empty("No keys", advice),
      found.length > MOST_SHOWN &&
        muted(`The first ${MOST_SHOWN} of ${counted(found.length, "key")}. Search for the others.`),
    );
  }

  await load();
  const actions = h("div", { class: "inline" }, sought, button("Refresh", attempt(message, load)));
  return [heading("Keys", { below: summary, actions }), message, list];
}
