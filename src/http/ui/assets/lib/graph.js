// A stack's resources as a graph: each is drawn to the right of all that it depends on.

import { svg } from "./dom.js";
import { clip } from "./format.js";
import { icon } from "./icons.js";
import { labelOf, resourceStatus, toneOf } from "./parts.js";
import { path } from "./router.js";

/** @typedef {import("./api.js").Resource} Resource */
/** @typedef {{ x: number, y: number }} Place */

const NODE = { width: 184, height: 56 };
const STEP = { x: NODE.width + 56, y: NODE.height + 20 };
const MARGIN = 4;
/** A wide graph shrinks to fit while it stays legible, and then scrolls. */
const SMALLEST_SCALE = 0.8;

/** @param {Map<string, Resource>} resources */
function layOut(resources) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  let waiting = [...resources];
  for (let x = MARGIN; ; x += STEP.x) {
    const ready = waiting.filter(([, { depends_on }]) => depends_on.every((name) => places.has(name)));
    if (ready.length === 0) return places;
    // Level with its topmost dependency, which keeps edges short and crossings few.
    const column = ready.map(([name, { depends_on }]) => {
      const levels = depends_on.map((other) => places.get(other)?.y ?? 0);
      return { name, preferredY: levels.length ? Math.min(...levels) : MARGIN };
    });
    let y = -STEP.y;
    for (const { name, preferredY } of column.sort((a, b) => a.preferredY - b.preferredY)) {
      y = Math.max(y + STEP.y, preferredY);
      places.set(name, { x, y });
    }
    waiting = waiting.filter(([name]) => !places.has(name));
  }
}

/**
 * @param {Place} from
 * @param {Place} to
 */
function edge(from, to) {
  const [startX, startY, endX, endY] = [
    from.x + NODE.width,
    from.y + NODE.height / 2,
    to.x - 2,
    to.y + NODE.height / 2,
  ];
  const bend = (STEP.x - NODE.width) / 2;
  // An edge that skips a column runs in the lane between two rows, so that it seems to touch no other resource.
  const lane = startY + STEP.y / 2;
  const skips = to.x - from.x > STEP.x;
  const detour = skips
    ? `C${startX + bend} ${startY} ${startX + bend} ${lane} ${startX + 2 * bend} ${lane}H${endX - 2 * bend}`
    : "";
  const y = skips ? lane : startY;
  const curve = `C${endX - bend} ${y} ${endX - bend} ${endY} ${endX - 6} ${endY}H${endX}`;
  return svg("path", { class: "edge", d: `M${startX} ${startY}${detour}${curve}m-5 -4l5 4l-5 4` });
}

/**
 * @param {string} name
 * @param {Resource} resource
 * @param {Place} place
 */
function node(name, resource, { x, y }) {
  const [status, jid] = [resourceStatus(resource), resource.jid];
  const tone = toneOf(status);
  const mark = icon(tone);
  for (const [key, value] of Object.entries({ x: 13, y: 19, width: 18, height: 18 }))
    mark.setAttribute(key, `${value}`);
  const label = `${name}: ${labelOf(status)}`;
  const behaviour = jid ? { href: path`/ui/jobs/${jid}` } : { role: "img", "aria-label": label };
  return svg(
    jid ? "a" : "g",
    { class: `node ${tone}`, transform: `translate(${x} ${y})`, ...behaviour },
    svg("title", {}, label),
    svg("rect", { ...NODE, rx: 8 }),
    mark,
    svg("text", { class: "name", x: 40, y: 24 }, clip(name, 17)),
    svg("text", { x: 40, y: 42 }, labelOf(status)),
  );
}

/** @param {Record<string, Resource>} given */
export function graph(given) {
  const resources = new Map(Object.entries(given));
  const places = layOut(resources);
  const at = (/** @type {string} */ name) => places.get(name) ?? { x: 0, y: 0 };
  const edges = [...resources].flatMap(([name, { depends_on }]) =>
    depends_on.map((other) => edge(at(other), at(name))),
  );
  const nodes = [...resources].map(([name, resource]) => node(name, resource, at(name)));
  const width = Math.max(0, ...[...places.values()].map(({ x }) => x)) + NODE.width + MARGIN;
  const height = Math.max(0, ...[...places.values()].map(({ y }) => y)) + STEP.y - MARGIN;
  const picture = svg(
    "svg",
    { width, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Dependency graph" },
    edges,
    nodes,
  );
  picture.style.minWidth = `${width * SMALLEST_SCALE}px`;
  return picture;
}
