// Edits a list of permissions. The gateway checks each line as it is typed, and tries calls against them.

import { request } from "./api.js";
import { readCall } from "./arguments.js";
import { fill, h, throttled } from "./dom.js";
import { textArea } from "./forms.js";
import { writeJson } from "./json.js";
import { attempt, button, failure, field, input, notice, row, select, slot } from "./parts.js";

const EXAMPLES = ["test.*", "{web*: [state.apply]}", "@jobs", "{'@saltgate': [run.restart-web]}"];

/** @param {unknown} entry */
function lineOf(entry) {
  if (typeof entry !== "string") return writeJson(entry);
  // A text that would read as YAML, or as several entries, goes into a list.
  return /^[^\s,[{]+$/.test(entry) ? entry : writeJson([entry]);
}

/**
 * @param {unknown[]} perms
 * @param {() => { user: string, eauth: string }} whose Whom the rules would judge.
 */
export function permissionEditor(perms, whose) {
  const text = textArea("perms", perms.map(lineOf).join("\n"), { rows: 6, required: true });
  const [problems, verdict] = [slot(), slot()];

  /** @param {object} [call] */
  async function ask(call) {
    const numbered = text.value
      .split(/\r?\n/)
      .flatMap((line, index) => (line.trim() ? [{ line, number: index + 1 }] : []));
    const asked = text.value;
    const answer = await request("POST", "/v1/permissions/check", {
      body: { ...whose(), lines: numbered.map(({ line }) => line), call },
    });
    /** @type {HTMLElement[]} */
    const items = answer.problems.map((/** @type {{ path: string, detail: string }} */ { path, detail }) =>
      h("li", {}, `Line ${numbered[Number(path.replace(/\D/g, ""))]?.number}: ${detail}`),
    );
    if (asked === text.value) {
      text.ariaInvalid = items.length ? "true" : null;
      fill(problems, items.length > 0 && notice("warn", h("ul", {}, items)));
    }
    return answer;
  }
  const check = throttled(() => ask().catch((error) => fill(problems, failure(error))));
  text.addEventListener("input", () => {
    fill(verdict);
    check();
  });

  const client = select("try_client", { local: "Minions", runner: "Runner", wheel: "Wheel" });
  const tgt = input("try_tgt", { class: "mono", placeholder: "web1" });
  const line = input("try_call", { class: "mono", placeholder: "cmd.run uptime" });
  const tryCall = attempt(verdict, async () => {
    const [fun = ""] = line.value.trim().split(/\s/);
    const target = client.value === "local" && { tgt: tgt.value.trim() || "*" };
    const { allowed, reasons } = await ask({
      client: client.value,
      ...target,
      ...readCall(fun, line.value.trim().slice(fun.length)),
    });
    fill(verdict, notice(allowed ? "good" : "warn", h("strong", {}, allowed ? "Yes: " : "No: "), reasons.join("; ")));
  });
  const trial = h(
    "fieldset",
    // Enter here must not save the account.
    {
      class: "form",
      oninput: () => fill(verdict),
      onkeydown: (event) => event instanceof KeyboardEvent && event.key === "Enter" && tryCall(event),
    },
    h("legend", {}, "Could they run that?"),
    h("div", { class: "columns" }, field("On", client), field("Target", tgt), field("Call", line)),
    row(button("Try it", tryCall)),
    verdict,
  );
  const hint = [
    "One to a line, as in external_auth: ",
    ...EXAMPLES.flatMap((example) => [h("code", {}, example), " · "]).slice(0, -1),
  ];

  /** The entries, once all of them are right. */
  async function read() {
    const answer = await ask();
    if (answer.problems.length) throw new Error("Correct the permissions first.");
    return /** @type {unknown[]} */ (answer.perms);
  }
  return { text, elements: [field("Permissions", text, hint), problems], trial, read };
}
