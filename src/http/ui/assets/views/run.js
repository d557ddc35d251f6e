import { Problem, get, request } from "../lib/api.js";
import { readCall, writeArguments } from "../lib/arguments.js";
import { fill, h } from "../lib/dom.js";
import { counted, hasEntries, target } from "../lib/format.js";
import {
  attempt,
  button,
  disclosure,
  field,
  heading,
  input,
  jobLink,
  notice,
  row,
  select,
  slot,
} from "../lib/parts.js";
import { path } from "../lib/router.js";
import { askForFunctions, minionFunctions, suggestions } from "../lib/suggestions.js";
import { openJob } from "./job.js";

/** @typedef {import("../lib/api.js").JobSummary} JobSummary */

/** What saltgate keeps in the place of a secret. */
const REDACTED = "[redacted]";
const CLIENTS = { local: "Minions (local)", runner: "The master (runner)", wheel: "Keys and config (wheel)" };
const TARGET_TYPES = "glob list compound pcre grain grain_pcre pillar pillar_pcre pillar_exact nodegroup ipcidr range";

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * The function's field, with its suggestions.
 * @param {HTMLInputElement} fun
 * @param {HTMLSelectElement} client
 * @param {AbortSignal} signal
 */
function functionField(fun, client, signal) {
  const options = h("datalist", { id: "functions" });
  const hint = h("span");
  /** @type {JobSummary[]} */
  let recent = [];
  const ask = async () => {
    fill(hint, "Asking a minion…");
    await askForFunctions().then(draw, (error) => fill(hint, `No more suggestions: ${error.message}`));
    fun.focus();
  };
  const draw = () => {
    const names = suggestions(client.value, recent);
    const canAsk = client.value === "local" && minionFunctions().length === 0;
    fill(options, ...names.map((value) => h("option", { value })));
    fill(
      hint,
      `Suggests ${counted(names.length, "function")}. `,
      canAsk && button("Ask a minion for all", ask, "link"),
    );
  };
  client.addEventListener("change", draw);
  draw();
  // Without the recent jobs there are only fewer suggestions.
  get("/v1/jobs", signal)
    .then((page) => (recent = page.items))
    .then(draw, () => {});
  fun.setAttribute("list", options.id);
  return [field("Function", fun, hint), options];
}

/** @param {JobSummary} job */
const copyNotice = (job) =>
  notice(
    "idle",
    "Copied from job ",
    jobLink(job.jid),
    ". ",
    job.client === "local" && "A job does not keep its batch, subset or timeout: set those again if it had any. ",
    writeArguments(job).includes(REDACTED) && h("strong", {}, `Put the secrets in the place of ${REDACTED}.`),
  );

/** @param {import("../lib/router.js").Visit} visit */
export async function runView({ query, signal }) {
  const from = query.get("from");
  /** @type {JobSummary | null} */
  const earlier = from ? await get(path`/v1/jobs/${from}`, signal) : null;
  const types = Object.fromEntries(TARGET_TYPES.split(" ").map((type) => [type, type]));

  const client = select("client", CLIENTS, earlier?.client);
  const tgtValue = earlier ? target(earlier) : query.get("tgt");
  const tgt = input("tgt", {
    class: "mono",
    required: true,
    placeholder: "web*",
    value: tgtValue,
    autofocus: !tgtValue,
  });
  const tgtType = select("tgt_type", types, earlier?.tgt_type ?? query.get("tgt_type"));
  const fun = input("fun", { class: "mono", required: true, placeholder: "test.ping", value: earlier?.fun.toString() });
  const line = input("arguments", { class: "mono", value: earlier && writeArguments(earlier) });
  const batch = input("batch", { pattern: "[0-9.]+%?", placeholder: "All at once" });
  const subset = input("subset", { type: "number", min: 1, placeholder: "All" });
  const timeout = input("timeout", { type: "number", min: 0, step: "any", placeholder: "The master's" });

  const targeting = h("fieldset", { class: "columns target" }, field("Target", tgt), field("Target type", tgtType));
  const limitFields = () =>
    h(
      "div",
      { class: "columns" },
      field("Batch", batch, "At a time: 10, or 25%"),
      field("Subset", subset, "Only so many, picked by chance"),
      field("Timeout", timeout, "Seconds until the silent are asked"),
    );
  const limits = h("fieldset", {}, disclosure("more", "Batch, subset and timeout", limitFields, Boolean(earlier)));

  const readForm = () => {
    const { arg, kwarg, ...call } = readCall(fun.value, line.value);
    const given = { ...call, ...(hasEntries(arg) && { arg }), ...(hasEntries(kwarg) && { kwarg }) };
    if (client.value !== "local") return given;
    return {
      tgt: tgtType.value === "list" ? tgt.value.split(",").map((id) => id.trim()) : tgt.value.trim(),
      tgt_type: tgtType.value,
      ...given,
      ...(batch.value && { batch: batch.value }),
      ...(subset.value && { subset: subset.valueAsNumber }),
      ...(timeout.value && { timeout: timeout.valueAsNumber }),
    };
  };
  // Some wheel functions return a secret, which only a waiting caller gets to see.
  const route = () => (client.value === "wheel" ? "/v1/wheel" : `/v1/${client.value}/async`);

  // While the form stays the same, a second try after a lost answer finds the first one's job, and runs nothing.
  let key = "";
  const preview = h("pre", { class: "output" });
  const onChange = () => {
    key = randomKey();
    for (const group of [targeting, limits]) group.hidden = group.disabled = client.value !== "local";
    try {
      fill(preview, `POST ${route()}\n${JSON.stringify(readForm(), null, 2)}`);
    } catch (error) {
      fill(preview, `Arguments: ${/** @type {Error} */ (error).message}`);
    }
  };
  onChange();

  const message = slot();
  const run = async () => {
    const body = readForm();
    if (JSON.stringify(body).includes(REDACTED)) {
      throw new Error(
        `The arguments still hold ${REDACTED}. saltgate does not keep secrets: type the real value there.`,
      );
    }
    try {
      const job = await request("POST", route(), { body, headers: { "Idempotency-Key": key } });
      if (!signal.aborted) openJob(job);
    } catch (error) {
      if (error instanceof Problem && !error.isPassing) key = randomKey();
      throw error;
    }
  };

  const form = h(
    "form",
    { class: "card form", oninput: onChange, onsubmit: attempt(message, run) },
    field("Run on", client),
    targeting,
    functionField(fun, client, signal),
    field("Arguments", line, ["As for the salt command: ", h("code", {}, `'df -h' test=True pillar='{port: 80}'`)]),
    limits,
    message,
    row(h("button", { class: "button primary" }, "Run")),
  );
  const aside = h("aside", { class: "card form" }, h("h2", {}, "What will be sent"), preview);
  return [
    heading("Run", { below: "Start a job, and watch its returns arrive." }),
    earlier && copyNotice(earlier),
    h("div", { class: "split" }, form, aside),
  ];
}
