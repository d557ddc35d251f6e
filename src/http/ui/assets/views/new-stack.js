import { request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { attempt, button, field, heading, notice, row, slot } from "../lib/parts.js";
import { navigate, path } from "../lib/router.js";

const EXAMPLE = `name: hello
template:
  parameters:
    greeting: {type: string, default: hello}
  resources:
    ping:
      create: {client: local, tgt: "*", fun: test.ping}
    greet:
      depends_on: [ping]
      create: {client: local, tgt: "*", fun: test.echo, arg: [{get_param: greeting}]}
`;

/** @param {import("../lib/router.js").Visit} visit */
export function newStackView({ signal }) {
  const message = slot();
  const text = h(
    "textarea",
    { name: "stack", class: "mono", rows: 18, required: true, spellcheck: "false", wrap: "off" },
    EXAMPLE,
  );
  const post = (/** @type {string} */ url) =>
    request("POST", url, { body: text.value, headers: { "Content-Type": "application/yaml" } });

  const validate = async () => {
    const { order } = await post("/v1/stacks/validate");
    fill(message, notice("good", "It is valid, and builds in this order: ", h("code", {}, order.flat().join(", "))));
  };
  const create = async () => {
    const { name } = await post("/v1/stacks");
    if (!signal.aborted) navigate(path`/ui/stacks/${name}`);
  };
  return [
    heading("New stack", { below: "Validating runs nothing. Creating starts the build at once." }),
    h(
      "form",
      { class: "card form", onsubmit: attempt(message, create) },
      field("Name, template and parameters", text, "YAML or JSON"),
      message,
      row(h("button", { class: "button primary" }, "Create"), button("Validate", attempt(message, validate))),
    ),
  ];
}
