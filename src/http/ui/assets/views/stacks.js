import { h } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { pagedList } from "../lib/paged.js";
import { badge, empty, heading, linkButton, muted, table, time } from "../lib/parts.js";
import { path } from "../lib/router.js";

/** @typedef {import("../lib/api.js").StackSummary} StackSummary */

/** @param {StackSummary} stack */
const stackRow = (stack) => [
  h("a", { class: "mono", href: path`/ui/stacks/${stack.name}` }, stack.name),
  badge(stack.status),
  stack.user,
  time(stack.updated_at),
  stack.reason && muted(clip(stack.reason, 120)),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function stacksView(visit) {
  const create = () => linkButton("New stack", "/ui/new-stack", "primary");
  const list = await pagedList("/v1/stacks", visit, (/** @type {StackSummary[]} */ stacks) =>
    stacks.length
      ? table(["Stack", "Status", "User", "Updated", "Reason"], stacks.map(stackRow))
      : empty(
          "No stacks yet",
          "A stack is a set of calls that depend on each other, built and deleted as one.",
          create(),
        ),
  );
  return [heading("Stacks", { actions: create() }), list];
}
