import { download, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import {
  HEALTHS,
  PRESENCES,
  TARGET_TYPES,
  filterOf,
  grainText,
  higherEpochNotice,
  listText,
  keysLink,
  listOf,
  minionBadge,
  noMinions,
  undecidedNotice,
} from "../lib/fleet.js";
import { clip, counted, number } from "../lib/format.js";
import { pagedList } from "../lib/paged.js";
import {
  anyOf,
  attempt,
  badge,
  button,
  disclosure,
  empty,
  field,
  filters,
  heading,
  input,
  jobLink,
  minionLink,
  muted,
  row,
  select,
  slot,
  table,
  time,
} from "../lib/parts.js";
import { navigate, search } from "../lib/router.js";
import { runOn } from "./run.js";

/** @typedef {import("../lib/api.js").Minion} Minion */
/** @typedef {import("../lib/api.js").Page<Minion> & { total: number, undecided: number, higher_epoch?: number }} MinionPage */

/** The filters that come from a chart, and have no field. */
const PICKED = ["grain", "value", "state", "sls", "seen_before"];
const INITIAL_PACKAGES = 5;

/** @param {import("../lib/api.js").LastJob | undefined} job */
const lastJob = (job) => (job ? row(badge(job.status), jobLink(job.jid), time(job.ended_at)) : muted("never"));

/** @param {Minion["packages"]} packages */
function packageList(packages = {}) {
  const lines = Object.entries(packages).map(([name, versions]) =>
    h("div", { class: "mono" }, `${name} ${versions.join(", ")}`),
  );
  const rest = lines.splice(INITIAL_PACKAGES);
  return h("div", {}, lines, rest.length > 0 && disclosure("more", `${number(rest.length)} more`, () => rest));
}

/**
 * @param {Minion} minion
 * @param {string[]} grains
 * @param {string | null} fun
 * @param {boolean} hasPackages
 */
const minionRow = (minion, grains, fun, hasPackages) => [
  row(minionLink(minion.id, minion.master), !minion.accepted && muted("no key")),
  minion.master,
  minionBadge(minion.presence),
  minionBadge(minion.health),
  time(minion.last_heard),
  ...(hasPackages ? [packageList(minion.packages), time(minion.packages_listed_at ?? null)] : []),
  ...grains.map(
    (name) =>
      minion.grains &&
      Object.hasOwn(minion.grains, name) &&
      clip(listText(minion.grains[name]) ?? grainText(minion.grains[name]), 60),
  ),
  ...(fun ? [lastJob(Object.values(minion.last_jobs).sort((a, b) => b.jid.localeCompare(a.jid))[0])] : []),
];

/**
 * Opens the run form with exactly the minions of the list.
 * @param {Record<string, string>} filter
 */
async function runOnAll(filter) {
  /** @type {Pick<Minion, "id" | "master">[]} */
  const minions = [];
  for (let cursor = null, isDone = false; !isDone; isDone = !cursor) {
    /** @type {MinionPage} */
    const page = await get(`/v1/minions${search({ ...filter, cursor, limit: "1000" })}`);
    // A long list that is just a target's is better sent as that target.
    if (page.next && Object.keys(filter).every((name) => ["tgt", "tgt_type", "master"].includes(name)))
      return navigate(`/ui/run${search({ tgt: "*", master: "*", ...filter })}`);
    minions.push(...page.items.map(({ id, master }) => ({ id, master })));
    cursor = page.next;
  }
  if (!minions.length) throw new Error("the list is empty");
  runOn([...new Set(minions.map(({ id }) => id))], [...new Set(minions.map(({ master }) => master))]);
}

/**
 * @param {Record<string, string>} filter
 * @param {URLSearchParams} query
 */
function pickedFilters({ grain, value, state, sls, seen_before }, query) {
  const words = [
    grain && `${grain} is ${value}`,
    state && `state ${state}`,
    sls && `in ${sls}`,
    seen_before && `last heard before ${seen_before}`,
  ];
  const rest = Object.fromEntries([...query].filter(([name]) => ![...PICKED, "cursor"].includes(name)));
  const text = words.filter(Boolean).join(" ");
  return text && row(h("strong", {}, `Only: ${text}`), h("a", { href: listOf(rest) }, "Remove this filter"));
}

/** @param {import("../lib/router.js").Visit} visit */
export async function minionsView(visit) {
  const { query } = visit;
  const [filter, fun] = [filterOf(query), query.get("fun")];
  const grains = (query.get("grains") ?? "")
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);
  const [message, total] = [slot(), h("span")];
  const list = await pagedList("/v1/minions", visit, (/** @type {Minion[]} */ minions, page) => {
    const { total: count, undecided, higher_epoch: higherEpoch = 0 } = /** @type {MinionPage} */ (page);
    fill(total, counted(count, "minion"));
    const columns = [
      "Minion",
      "Master",
      "Presence",
      "Health",
      "Last heard",
      ...(filter.package ? ["Packages", "Listed"] : []),
      ...grains,
      ...(fun ? [`Last ${fun}`] : []),
    ];
    const rows = minions.map((minion) => minionRow(minion, grains, fun, Boolean(filter.package)));
    const none = () =>
      Object.keys(filter).length ? empty("No minion matches", "Try a wider filter.") : empty(...noMinions, keysLink());
    return [
      undecidedNotice(undecided, filter),
      higherEpochNotice(higherEpoch),
      rows.length ? table(columns, rows) : none(),
    ];
  });

  const text = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    input(name, { value: query.get(name), placeholder });
  const actions = [
    button(
      "Export CSV",
      attempt(message, () =>
        download(`/v1/minions${search({ ...filter, grains: query.get("grains") })}`, "minions.csv"),
      ),
    ),
    button(
      "Run on these",
      attempt(message, () => runOnAll(filter)),
      "primary",
    ),
  ];
  return [
    heading("Minions", { subtitle: total, actions }),
    filters(
      field("Part of an id", text("search", "Any")),
      field("Target", text("tgt", "web*")),
      field("Target type", select("tgt_type", TARGET_TYPES, query.get("tgt_type"))),
      field("Presence", select("presence", anyOf(...PRESENCES), query.get("presence"))),
      field("Health", select("health", anyOf(...HEALTHS), query.get("health"))),
      field("Master", text("master", "Any")),
      field("Package", text("package", "openssl*")),
      field("Below version", text("below", "Any")),
      field("Grains to show", text("grains", "os,osrelease")),
      field("Last job of", text("fun", "state.apply")),
      PICKED.map((name) => h("input", { type: "hidden", name, value: query.get(name) })),
    ),
    pickedFilters(filter, query),
    message,
    list,
  ];
}
