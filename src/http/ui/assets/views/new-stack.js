import { get, request } from "../lib/api.js";
import { refusePlaceholders } from "../lib/arguments.js";
import { fill, h } from "../lib/dom.js";
import { keepDraft } from "../lib/drafts.js";
import { NAME, linesOf, textArea } from "../lib/forms.js";
import { writeJson } from "../lib/json.js";
import { attempt, badge, button, field, heading, input, notice, row, slot, table } from "../lib/parts.js";
import { navigate, path, search } from "../lib/router.js";

const EXAMPLE = `parameters:
  greeting: {type: string, default: hello}
resources:
  ping:
    create: {client: local, tgt: "*", fun: test.ping}
  greet:
    depends_on: [ping]
    create: {client: local, tgt: "*", fun: test.echo, arg: [{get_param: greeting}]}
`;

/** @type {Record<string, import("../lib/parts.js").Tone>} */
const TONES = { create: "good", update: "changed", replace: "warn", delete: "bad", keep: "off", unknown: "idle" };

/**
 * As for `-p`, the gateway reads each text by its parameter's type.
 * @param {string} text
 */
function readParameters(text) {
  const entries = linesOf(text).map((line) => {
    const [, name, value] = /^\s*([^=]+?)\s*=(.*)$/s.exec(line) ?? [];
    if (!name) throw new Error("Parameters: write each as name=value, on a line of its own.");
    return [name, value];
  });
  return Object.fromEntries(entries);
}

/**
 * The values that a stack was given. One that is its parameter's default is left to the template.
 * @param {import("../lib/api.js").Stack} stack
 */
function writeParameters({ parameters, template }) {
  const given = Object.entries(parameters).filter(
    ([name, value]) => writeJson(value) !== writeJson(template?.parameters?.[name]?.default),
  );
  const text = (/** @type {unknown} */ value) =>
    typeof value !== "string" ? writeJson(value) : value.includes("\n") ? "VALUE_TRIMMED" : value;
  return given.map(([name, value]) => `${name}=${text(value)}`).join("\n");
}

/** @param {import("../lib/router.js").Visit} visit */
export async function newStackView({ query, signal }) {
  const [updated, message] = [query.get("update"), slot()];
  /** @type {import("../lib/api.js").Stack | null} */
  const stack = updated ? await get(path`/v1/stacks/${updated}`, signal) : null;
  const name = input("name", { ...NAME, value: updated, placeholder: "The one in the text" });
  const text = textArea("template", stack ? writeJson(stack.template, "\n") : EXAMPLE, { required: true });
  const values = textArea("parameters", stack ? writeParameters(stack) : "", { rows: 3 });
  keepDraft([name, text, values], signal);
  const body = () => ({
    name: name.value || undefined,
    template: text.value,
    parameters: readParameters(values.value),
  });
  const put = (preview = "") =>
    request("PUT", path`/v1/stacks/${name.value}` + search({ id: stack?.id, preview }), { body: body() });

  const check = async () => {
    const asked = writeJson(body());
    const { order, name_in_use, changes } = await (stack
      ? put("true")
      : request("POST", "/v1/stacks/validate", { body: body() }));
    if (asked !== writeJson(body())) return;
    if (stack) {
      const rows = Object.entries(changes).map(([resource, change]) => [
        h("code", {}, resource),
        badge(change, TONES[change]),
      ]);
      fill(message, table(["Resource", "Change"], rows));
    } else if (name_in_use) {
      fill(message, notice("warn", "A stack has this name already. Choose another, or open that one and update it."));
    } else {
      fill(message, notice("good", "It is valid, and builds in this order: ", h("code", {}, order.flat().join(", "))));
    }
  };
  const start = async () => {
    refusePlaceholders(text.value + values.value);
    const begun = await (stack ? put() : request("POST", "/v1/stacks", { body: body() }));
    if (!signal.aborted) navigate(path`/ui/stacks/${begun.name}`);
  };
  const subtitle = stack
    ? "A preview runs nothing. Updating runs only what has changed."
    : "Validating runs nothing. Creating starts the build at once.";
  return [
    heading(stack ? `Update ${stack.name}` : "New stack", { subtitle }),
    h(
      "form",
      { class: "card form", oninput: () => fill(message), onsubmit: attempt(message, start) },
      !stack && field("Name", name),
      field("Template", text, "YAML or JSON: a template, or a whole request with name and template"),
      field("Parameters", values, "name=value, one to a line"),
      message,
      row(
        h("button", { class: "button primary" }, stack ? "Update" : "Create"),
        button(stack ? "Preview" : "Validate", attempt(message, check)),
      ),
    ),
  ];
}
