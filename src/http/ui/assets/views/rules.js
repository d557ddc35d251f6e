import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { counted, isRecord } from "../lib/format.js";
import { textArea } from "../lib/forms.js";
import { liveView } from "../lib/paged.js";
import { attempt, badge, empty, field, heading, linkButton, row, slot, table } from "../lib/parts.js";
import { placesParts } from "../lib/places.js";
import { isAdmin } from "../lib/rights.js";
import { navigate } from "../lib/router.js";

/** @typedef {Record<string, unknown>} Condition */
/** @typedef {{ name: string, when: Condition, unless?: Condition, then: "deny" | "exclusive" | { max_batch?: number | string, approvals?: number, max_unavailable?: number | string, per?: string } }} Rule */

const YAML = "application/yaml";
const SUBTITLE = "Limits on every call, whoever makes it. Each rule that matches applies.";

/**
 * @param {unknown} value
 * @returns {string}
 */
function words(value) {
  if (Array.isArray(value)) return value.map(words).join(" or ");
  if (!isRecord(value)) return String(value);
  return Object.entries(value)
    .map(([name, inner]) => `${name} ${words(inner)}`)
    .join(", ");
}

/** @param {Condition} condition */
function conditionCell(condition) {
  const lines = Object.entries(condition).map(([name, value]) =>
    h("div", {}, `${name.replace("_", " ")} `, h("code", {}, words(value))),
  );
  return lines.length ? lines : "always";
}

/** @param {Rule["then"]} then */
function effectCell(then) {
  if (then === "deny") return badge("deny", "bad");
  if (then === "exclusive") return badge("exclusive", "warn");
  if (then.approvals) return badge(counted(then.approvals, "approval"), "warn");
  if (then.max_unavailable === undefined) return badge(`at most ${then.max_batch} at a time`, "warn");
  const per = then.per && h("span", {}, "per ", h("code", {}, then.per));
  return row(badge(`at most ${then.max_unavailable} unavailable`, "warn"), per);
}

/** @param {Rule} rule */
const ruleRow = ({ name, when, unless, then }) => [
  h("strong", { class: "mono" }, name),
  h("div", {}, conditionCell(when)),
  unless && h("div", {}, conditionCell(unless)),
  effectCell(then),
];

/** @param {AbortSignal} signal */
async function editor(signal) {
  const present = await send("GET", "/v1/rules", { signal, headers: { Accept: YAML } });
  const message = slot();
  const text = textArea("rules", await present.text(), { rows: 22, required: true });
  // A draft that outlives the session still replaces only the revision that it began from.
  const revision = h("input", { type: "hidden", name: "revision", value: present.headers.get("ETag") ?? "" });
  keepDraft([text], signal, [revision]);
  const save = async () => {
    await send("PUT", "/v1/rules", { body: text.value, headers: { "Content-Type": YAML, "If-Match": revision.value } });
    if (!signal.aborted) navigate("/ui/rules");
  };
  return [
    heading("Edit the rules", { subtitle: "They hold for everyone within a second of saving, and for you too." }),
    h(
      "form",
      { class: "card form", onsubmit: attempt(message, save) },
      field("Rules", text, "YAML or JSON. Comments are not kept."),
      message,
      row(h("button", { class: "button primary" }, "Save"), linkButton("Go back", "/ui/rules")),
    ),
  ];
}

/** @param {import("../lib/router.js").Visit} visit */
export async function rulesView({ query, signal }) {
  if (query.has("edit")) return editor(signal);
  const advice =
    "Permissions alone decide what runs. An admin can add rules that deny calls, slow them down, or have them approved.";
  const list = await liveView("/v1/rules", signal, (/** @type {{ rules: Rule[] }} */ { rules }) =>
    rules.length ? table(["Rule", "When", "Unless", "Then"], rules.map(ruleRow)) : empty("No rules", advice),
  );
  return [
    heading("Rules", { subtitle: SUBTITLE, actions: isAdmin() && linkButton("Edit", "/ui/rules?edit=1", "primary") }),
    list,
    await placesParts(signal),
  ];
}
