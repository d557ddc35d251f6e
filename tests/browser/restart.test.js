// tests/it/console.rs restarts the gateway when the file `restart` appears in SCRATCH, and then removes that file.

import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { browserTest, hasStatus, open, post, sees, setting } from "./session.js";

async function restart() {
  const request = `${setting("SCRATCH")}/restart`;
  writeFileSync(request, "");
  while (existsSync(request)) await sleep(20);
}

browserTest(
  "across a restart a stream misses no event, shows none twice, and keeps their times",
  async (page) => {
    const shown = (/** @type {string} */ part) => page.locator(`.event summary ${part}`).allTextContents();
    const stream = /\/v1\/events/;
    /** @param {string} tag Fired before the page can connect again. */
    async function restartAndFire(tag) {
      await hasStatus(page, "Live");
      await page.route(stream, (route) => route.abort());
      await restart();
      await hasStatus(page, "Reconnecting");
      await post("/v1/events", { tag });
      await page.unroute(stream);
      await sees(page, tag);
    }

    await open(page, "/ui/events?tag=ci/*");
    await restartAndFire("ci/1");
    for (const tag of ["ci/2", "ci/3"]) await post("/v1/events", { tag });
    await sees(page, "ci/3");
    const times = await shown("> span:first-of-type");
    await restartAndFire("ci/4");
    assert.deepEqual(await shown("strong"), ["ci/4", "ci/3", "ci/2", "ci/1"]);
    assert.equal(times.length, 3);
    assert.deepEqual((await shown("> span:first-of-type")).slice(1), times);
  },
  /ERR_|status of 503/,
);
