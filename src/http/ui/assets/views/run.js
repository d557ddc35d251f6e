import { JobStarter, Problem, get, session } from "../lib/api.js";
import {
  placeholderIn,
  readCall,
  readKeywords,
  readMap,
  refusePlaceholders,
  writeArguments,
  writeFunctions,
  writeKeywords,
} from "../lib/arguments.js";
import { fill, h, throttled } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { TARGET_TYPES, listOf } from "../lib/fleet.js";
import { counted, hasEntries, number, optionsOf, splitOptions, target } from "../lib/format.js";
import { textArea } from "../lib/forms.js";
import { writeJson } from "../lib/json.js";
import { output } from "../lib/output.js";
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
import { navigate, path, search } from "../lib/router.js";
import { askForFunctions, minionFunctions, suggestions } from "../lib/suggestions.js";
import { openJob } from "./job.js";

/** @typedef {import("../lib/api.js").JobSummary} JobSummary */

const CLIENTS = {
  local: "Minions (local)",
  ssh: "Hosts of the roster (ssh)",
  runner: "The master (runner)",
  wheel: "Keys and config (wheel)",
};

const DEPLOY_LABEL = "Steps, rollback and order";

/** A longer target does not fit into a URL. */
const MAX_PREVIEWED = 4000;

/** @type {{ ids: string[], masters: string[] } | undefined} */
let chosen;

/**
 * Opens the form with these minions as its target. There may be too many for a URL.
 * @param {string[]} ids
 * @param {string[]} masters
 */
export function runOn(ids, masters) {
  chosen = { ids, masters };
  navigate("/ui/run");
}

/**
 * How many minions a target means on these masters, and a link to them.
 * @param {string | string[]} tgt
 * @param {string} tgt_type
 * @param {string[]} masters
 * @param {AbortSignal} signal
 */
async function meaningOf(tgt, tgt_type, masters, signal) {
  const text = target({ tgt, tgt_type });
  if (text.length > MAX_PREVIEWED) return [Array.isArray(tgt) && `Names ${counted(tgt.length, "minion")}.`];
  const filter = { tgt: text, tgt_type, master: masters.length === 1 && masters[0] !== "*" ? masters[0] : null };
  /** @type {import("../lib/fleet.js").Summary[]} */
  const each = await Promise.all(masters.map((master) => get(`/v1/fleet${search({ ...filter, master })}`, signal)));
  const sum = (/** @type {(summary: (typeof each)[0]) => number | undefined} */ count) =>
    each.reduce((all, summary) => all + (count(summary) ?? 0), 0);
  const [down, undecided] = [sum(({ presence }) => presence.down), sum((summary) => summary.undecided)];
  return [
    "Means ",
    h(
      "a",
      { href: listOf(filter) },
      counted(
        sum(({ total }) => total),
        "minion",
      ),
    ),
    down > 0 && `, ${number(down)} of them down`,
    undecided > 0 && `, and perhaps ${number(undecided)} more whose grains are not known`,
    ".",
  ];
}

/** @param {string} text A count, or a percentage. The gateway names what is wrong with anything else. */
const amount = (text) => (/^\s*\d+\s*$/.test(text) ? Number(text) : text.trim());

/** @param {string} line A function and its arguments. */
function readCheck(line) {
  const [fun = ""] = line.trim().split(/\s/);
  return { ...readCall(fun, line.trim().slice(fun.length)), timeout: 600 };
}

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
function copyNotice(job) {
  const placeholder = placeholderIn(writeJson([job.arg, job.kwarg, job.metadata, optionsOf(job)]));
  const isLocal = job.client === "local";

  return notice(
    "idle",
    "Copied from job ",
    jobLink(job.jid),
    isLocal ? `, which was for ${counted(job.counts.total, "minion")}. ` : ". ",
    isLocal && job.origin !== "api" && "It did not come through saltgate, so its batch and subset are not known. ",

    placeholder && h("strong", {}, `Put the real values in the place of ${placeholder}.`),
  );
}

/** @param {import("../lib/router.js").Visit} visit */
export async function runView({ query, signal }) {
  const from = query.get("from");
  /** @type {JobSummary | null} */
  const earlier = from ? await get(path`/v1/jobs/${from}?results=false`, signal) : null;
  const listed = chosen;
  chosen = undefined;

  const client = select("client", CLIENTS, earlier?.ssh ? "ssh" : earlier?.client);
  const masterValue = earlier ? [earlier.master].flat().join(",") : (listed?.masters.join(",") ?? query.get("master"));
  const master = input("master", { class: "mono", placeholder: "Your own", value: masterValue });
  const tgtValue = earlier ? target(earlier) : (listed?.ids.join(",") ?? query.get("tgt"));
  const tgt = input("tgt", {
    class: "mono",
    required: true,
    placeholder: "web*",
    value: tgtValue,
    autofocus: !tgtValue,
  });
  const tgtType = select("tgt_type", TARGET_TYPES, listed ? "list" : (earlier?.tgt_type ?? query.get("tgt_type")));
  const fun = input("fun", {
    class: "mono",
    required: true,
    placeholder: "test.ping",
    value: earlier && writeFunctions(earlier.fun),
  });
  const line = input("arguments", { class: "mono", value: earlier && writeArguments(earlier) });
  const old = splitOptions(earlier ?? {});
  const { batch: oldBatch, subset: oldSubset, timeout: oldTimeout, ...oldRest } = old.others;
  const { failhard, max_failures: oldBudget = failhard ? 0 : undefined, preview: hadPreview, ...oldOthers } = oldRest;
  const batch = input("batch", { placeholder: "All at once", value: oldBatch?.toString() });
  const budget = input("max_failures", { placeholder: "Any number", value: oldBudget?.toString() });
  const check = input("check", { class: "mono", placeholder: "None" });
  const hasPreview = select("preview", { "": "No", yes: "Yes, and wait" }, hadPreview ? "yes" : "");
  const subset = input("subset", { type: "number", min: 1, placeholder: "All", value: oldSubset?.toString() });
  const timeout = input("timeout", {
    type: "number",
    min: 0,
    step: "any",
    placeholder: "The master's",
    value: oldTimeout?.toString(),
  });
  const metadata = hasEntries(earlier?.metadata) && { metadata: earlier?.metadata };
  const others = input("options", { class: "mono", value: writeKeywords({ ...oldOthers, ...metadata }) });
  const oldDeploy = hasEntries(old.deploy) ? writeJson(old.deploy, "\n") : "";
  const deploy = textArea("deploy", oldDeploy, { rows: oldDeploy ? 14 : 3 });
  const starter = new JobStarter();
  const isRestored = keepDraft(
    [client, master, tgt, tgtType, fun, line, batch, subset, timeout, budget, check, hasPreview, others, deploy],
    signal,
    [starter],
  );

  const meaning = h("span", { role: "status" });
  const targeting = h(
    "fieldset",
    { class: "columns target" },
    field("Target", tgt, meaning),
    field("Target type", tgtType),
  );
  const limits = h(
    "fieldset",
    { class: "columns" },
    field("Batch", batch, "At a time: 10, or 25%. Waves: 1, 10%, 50%"),
    field("Subset", subset, "Only so many, picked by chance"),
    field("Timeout", timeout, "Seconds until the silent are asked"),
    field("Max failures", budget, "With one more, no other starts"),
    field("Check", check, "Must pass within 10 minutes: service.status nginx"),
    field("Preview", hasPreview, "Test a state run first"),
  );
  const othersField = field("Other options", others, [
    "More fields of the request: ",
    h("code", {}, "deliver_within=3600 batch_wait=30 metadata='{ticket: 7}'"),
  ]);
  // It is sent with any client. The gateway then refuses the call, which is better than one without its steps.
  const deployField = field(DEPLOY_LABEL, deploy, [
    "A map in JSON or YAML's flow style, with before, after, rollback, order and one_per: ",
    h("code", {}, "{before: [{fun: service.stop, arg: [app]}], one_per: rack}"),
  ]);
  const moreFields = () => h("div", { class: "form" }, limits, deployField, othersField);

  const readTarget = () => {
    // One line cannot show every target: an id in a list may hold a comma.
    if (earlier && tgt.value === tgtValue && tgtType.value === earlier.tgt_type) return earlier.tgt;
    if (listed && tgt.value === tgtValue && tgtType.value === "list") return listed.ids;
    return tgtType.value === "list" ? tgt.value.split(",").flatMap((id) => id.trim() || []) : tgt.value.trim();
  };
  const readMasters = () => master.value.split(/[\s,]+/).filter(Boolean);
  const readForm = () => {
    const { arg, kwarg, ...call } = readCall(fun.value, line.value);
    const isLocal = client.value === "local";
    const names = readMasters();
    const fields = {
      ...(names.length > 0 && { master: names.length > 1 ? names : names[0] }),
      ...((isLocal || client.value === "ssh") && { tgt: readTarget(), tgt_type: tgtType.value }),
      ...call,
      ...(hasEntries(arg) && { arg }),
      ...(hasEntries(kwarg) && { kwarg }),
      ...(isLocal &&
        batch.value && { batch: batch.value.includes(",") ? batch.value.split(",").map(amount) : amount(batch.value) }),
      ...(isLocal && budget.value && { max_failures: amount(budget.value) }),
      ...(isLocal && check.value.trim() && { check: readCheck(check.value) }),
      ...(isLocal && hasPreview.value && { preview: true }),
      ...(isLocal && subset.value && { subset: subset.valueAsNumber }),
      ...(isLocal && timeout.value && { timeout: timeout.valueAsNumber }),
    };
    const more = readKeywords(others.value);
    const steps = readMap(deploy.value, DEPLOY_LABEL);
    const repeated = [fields, steps, more].flatMap(Object.keys).find((name, at, all) => all.indexOf(name) < at);
    if (repeated) throw new Error(`${repeated} is given twice`);
    return { ...fields, ...steps, ...more };
  };
  // Some wheel functions return a secret, which only a waiting caller gets to see.
  const route = () => (client.value === "wheel" ? "/v1/wheel" : `/v1/${client.value}/async`);

  let asked = "";
  const showMeaning = throttled(async () => {
    const question = (asked = writeJson([client.value, master.value, tgt.value, tgtType.value]));
    if (question === meaning.dataset.of) return;
    const ask = async () => {
      const masters = readMasters().length ? readMasters() : [(await get("/v1/me", signal)).default_master];
      return meaningOf(readTarget() ?? "", tgtType.value, masters, signal);
    };
    const answer = client.value === "local" && tgt.value.trim() ? await ask().catch((error) => [error.message]) : [];
    if (question !== asked) return;
    meaning.dataset.of = question;
    fill(meaning, answer);
  });

  const preview = h("pre", { class: "output" });
  const writeBody = () => writeJson(readForm(), "\n");
  const draw = () => {
    targeting.hidden = targeting.disabled = !["local", "ssh"].includes(client.value);
    limits.hidden = limits.disabled = client.value !== "local";
    showMeaning();
    try {
      fill(preview, `POST ${route()}\n${writeBody()}`);
    } catch (error) {
      const { message } = /** @type {Error} */ (error);
      fill(preview, message.startsWith(DEPLOY_LABEL) ? message : `Arguments: ${message}`);
    }
  };
  const onChange = () => {
    starter.renew();
    draw();
  };
  draw();

  const [message, allowed] = [slot(), slot()];
  const run = async () => {
    fill(allowed);
    const body = writeBody();
    // The lines too: without quotes, [redacted] is read as a list.
    refusePlaceholders([body, line.value, others.value, deploy.value].join());
    try {
      const job = await starter.start(route(), body);
      if (!signal.aborted) openJob(job);
    } catch (error) {
      if (error instanceof Problem && error.code === "forbidden")
        fill(allowed, "You may run:", output(session()?.perms));
      throw error;
    }
  };

  const form = h(
    "form",
    { class: "card form", oninput: onChange, onsubmit: attempt(message, run) },
    h(
      "div",
      { class: "columns" },
      field("Run on", client),
      field("Master", master, "A name, several with commas, or * for all"),
    ),
    targeting,
    functionField(fun, client, signal),
    field("Arguments", line, ["As for the salt command: ", h("code", {}, `'df -h' test=True pillar='{port: 80}'`)]),
    disclosure("more", "Batch, rollout and other options", moreFields, Boolean(earlier) || isRestored),
    message,
    allowed,
    row(h("button", { class: "button primary" }, "Run")),
  );
  const aside = h("aside", { class: "card form" }, h("h2", {}, "What will be sent"), preview);
  return [
    heading("Run", { subtitle: "Start a job, and watch its returns arrive." }),
    earlier && copyNotice(earlier),
    isRestored && notice("idle", "The form is as you left it."),
    h("div", { class: "split" }, form, aside),
  ];
}
