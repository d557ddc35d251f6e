import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";

const PATHS = {
  fleet: "M2.5 2v11.5H14M5.5 11V8M8.75 11V4M12 11V6.5",
  run: "M4.5 2.75v10.5L13 8z",
  jobs: "M5.5 4h8M5.5 8h8M5.5 12h8M2.5 4h.01M2.5 8h.01M2.5 12h.01",
  approvals: "M2.75 2.75h10.5v10.5H2.75zM5.25 8.25l2 2 3.5-4",
  minions: "M2.25 2.75h11.5v4H2.25zM2.25 9.25h11.5v4H2.25zM4.75 4.75h.01M4.75 11.25h.01",
  changes: "M8 2v7M4.5 5.5h7M4.5 13h7",
  packages: "M8 1.75 2.5 4.75v6.5l5.5 3 5.5-3v-6.5zM2.5 4.75 8 7.75l5.5-3M8 7.75v6.5",
  masters: "M5.75 2h4.5v3.5h-4.5zM1.75 10.5h4.5V14h-4.5zM9.75 10.5h4.5V14h-4.5zM8 5.5V8M4 10.5V8h8v2.5",
  keys: "M5 8.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5zM7 9l6.25-6.25M11 5l2 2",
  events: "M1.5 8h3l2-5 3 10 2-5h3",
  stacks: "M8 2 2 5.25 8 8.5l6-3.25zM2 8.25l6 3.25 6-3.25M2 11.25l6 3.25 6-3.25",
  rules: "M8 1.75 2.75 3.5v4c0 3.25 2.25 5.5 5.25 6.75 3-1.25 5.25-3.5 5.25-6.75v-4z",
  actions: "M9 1.75 3.25 9H7.5L7 14.25 12.75 7H8.5z",
  webhooks: "M14 2 2 6.75l4.75 2.5L9.25 14zM14 2 6.75 9.25",
  users:
    "M8 2.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5zM2.75 13.75c0-2.5 2.25-3.75 5.25-3.75s5.25 1.25 5.25 3.75",
  "api-keys": "M3.25 7.25h9.5v6.5h-9.5zM5.25 7.25V5a2.75 2.75 0 0 1 5.5 0v2.25",
  audit: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5 14 14",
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
