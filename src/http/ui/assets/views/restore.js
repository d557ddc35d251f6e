import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { attempt, button, confirmed, empty, heading, labelOf, slot, table } from "../lib/parts.js";
import { readRestore } from "../lib/restore.js";
import { isAdmin } from "../lib/rights.js";
import { reload } from "../lib/router.js";

/** @type {Record<string, string>} The view of each kind of work. */
const VIEWS = { rollout: "jobs", stack: "stacks", schedule: "actions", webhook: "webhooks" };

/** @param {import("../lib/restore.js").HeldWork} work */
const heldRow = ({ kind, name }) => [
  VIEWS[kind] ? h("a", { class: "mono", href: `/ui/${VIEWS[kind]}/${encodeURIComponent(name)}` }, name) : name,
  labelOf(kind),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function restoreView({ signal }) {
  const { went_back_to, held } = await readRestore(signal);
  const title = "Held work";
  if (!went_back_to)
    return [heading(title), empty("No work is held", "Work is held only after a restore, until an admin resumes it.")];
  if (!isAdmin()) return [heading(title), empty("This is for admins", "Only they see the held work, and resume it.")];

  const message = slot();
  const resume = attempt(message, async () => {
    const consequence =
      "It goes on from where the backup has it. A step, a scheduled run or a delivery that has happened since, or was called off, may happen again.";
    if (!(await confirmed("Resume all held work?", consequence, "Resume the work"))) return;
    // A conflict says that another admin has resumed it.
    await request("POST", "/v1/restore/resume").catch((error) => error.status === 409 || Promise.reject(error));
    await readRestore();
    reload();
  });
  const subtitle =
    "First cancel what has run or was called off since the backup, and check the rules and the accounts.";
  return [
    heading(title, { subtitle, actions: button("Resume", resume, "primary") }),
    message,
    held.length
      ? table(["Name", "Kind"], held.map(heldRow))
      : empty("No unfinished work is left", "Resume all the same, to end the notice."),
  ];
}
