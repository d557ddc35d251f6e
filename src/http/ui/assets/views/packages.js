import { fill, h } from "../lib/dom.js";
import { TARGET_TYPES, exactly, filterOf, higherEpochNotice, listOf } from "../lib/fleet.js";
import { counted, number } from "../lib/format.js";
import { pagedList } from "../lib/paged.js";
import {
  button,
  empty,
  field,
  filters,
  heading,
  input,
  linkButton,
  minionLink,
  muted,
  notice,
  select,
  table,
  time,
} from "../lib/parts.js";

/** @typedef {{ name: string, version: string, count: number, minions: string[] }} Package */
/** @typedef {import("../lib/api.js").Page<Package> & { unknown: number, oldest_list: string | null, higher_epoch: number }} PackagePage */

const INITIALLY_NAMED = 6;

/**
 * @param {Package} release
 * @param {Record<string, string>} filter
 */
function packageRow({ name, version, count, minions }, filter) {
  const names = h("div", { class: "names" });
  const links = (/** @type {string[]} */ ids) => ids.map((id) => minionLink(id, filter.master));
  const unnamed = count > minions.length && muted(`and ${number(count - minions.length)} more`);
  const showAll = () => fill(names, links(minions), unnamed);
  if (minions.length <= INITIALLY_NAMED) showAll();
  else {
    const more = button(`and ${number(count - INITIALLY_NAMED)} more`, showAll, "link");
    fill(names, links(minions.slice(0, INITIALLY_NAMED)), more);
  }
  const list = h("a", { class: "mono", href: listOf({ ...filter, package: exactly(name) }) }, name);
  return [list, h("code", {}, version), number(count), names];
}

/**
 * What the table cannot tell. Without it, an empty one would read as "no minion has this".
 * @param {PackagePage} page
 */
const caveats = ({ unknown, oldest_list, higher_epoch }) => [
  unknown > 0 &&
    notice(
      "warn",
      `The packages of ${counted(unknown, "minion")} are not known, or not yours to see, so they may be missing here. `,
      "A minion has a list once it has run pkg.list_pkgs.",
    ),
  higherEpochNotice(higher_epoch),
  oldest_list &&
    h(
      "p",
      { class: "muted" },
      "The oldest list was made ",
      time(oldest_list),
      ". Since its list, a minion's changes are known only if a pkg function or state made them.",
    ),
];

/** @param {import("../lib/router.js").Visit} visit */
export async function packagesView(visit) {
  const { query } = visit;
  const filter = filterOf(query);
  const list = await pagedList("/v1/packages", visit, (/** @type {Package[]} */ packages, given) => {
    const page = /** @type {PackagePage} */ (given);
    const rows = packages.map((release) => packageRow(release, filter));
    const none = () => {
      if (page.oldest_list)
        return empty("None in the known lists", "A name is a whole one, or a glob such as libssl*.");
      if (page.unknown) return empty("No list is known", "This does not tell whether any minion has the package.");
      return empty("No minion matches", "Try a wider target.");
    };
    return [...caveats(page), rows.length ? table(["Package", "Version", "Count", "Minions"], rows) : none()];
  });
  const text = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    input(name, { value: query.get(name), placeholder });
  const actions = linkButton("List these minions", listOf({ package: query.get("name") || "*", ...filter }));
  return [
    heading("Packages", {
      subtitle: "What minions have installed. None is asked, so those that are down count too.",
      actions: (query.get("name") || filter.below) && actions,
    }),
    filters(
      field("Package", text("name", "openssl*")),
      field("Below version", text("below", "Any")),
      field("Target", text("tgt", "web*")),
      field("Target type", select("tgt_type", TARGET_TYPES, query.get("tgt_type"))),
      field("Master", text("master", "Any")),
    ),
    list,
  ];
}
