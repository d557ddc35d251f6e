import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";

const PATHS = {
  run: "M4.5 2.75v10.5L13 8z",
  jobs: "M5.5 4h8M5.5 8h8M5.5 12h8M2.5 4h.01M2.5 8h.01M2.5 12h.01",
  minions: "M2.25 2.75h11.5v4H2.25zM2.25 9.25h11.5v4H2.25zM4.75 4.75h.01M4.75 11.25h.01",
  keys: "M5 8.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5zM7 9l6.25-6.25M11 5l2 2",
  events: "M1.5 8h3l2-5 3 10 2-5h3",
  stacks: "M8 2 2 5.25 8 8.5l6-3.25zM2 8.25l6 3.25 6-3.25M2 11.25l6 3.25 6-3.25",
  book: "M3 12.5v-9A1.5 1.5 0 0 1 4.5 2H13v12H4.5a1.5 1.5 0 0 1 0-3H13",
  theme: `${RING}M8 2v12M8 5h4.5M8 8h6M8 11h4.5`,
  logout: "M6 2.5H3v11h3M10.5 5l3 3-3 3M13.5 8H6.5",
  good: `${RING}M5.25 8.25l2 2 3.5-4`,
  bad: `${RING}M5.75 5.75l4.5 4.5M10.25 5.75l-4.5 4.5`,
  warn: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5h.01",
  busy: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  idle: `${RING}M8 4.75V8l2 1.5`,
  off: `${RING}M5.25 8h5.5`,
  changed: `${RING}M8 11V5.25M5.5 7.5 8 5l2.5 2.5`,
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  svg(
    "svg",
    { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
