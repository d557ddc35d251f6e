import assert from "node:assert/strict";

import { browserTest, fillIn, get, go, open, post, press, sees } from "./session.js";

const RULES = `rules:
  - {name: no-ping, when: {fun: [test.ping, "<b>.*"], more_than: 1}, unless: {user: "key:ci"}, then: deny}
  - {name: slowly, when: {}, then: {max_batch: 10%}}`;

browserTest(
  "rules are edited without a lost update, are listed, and name themselves in a refusal",
  async (page) => {
    await open(page, "/ui/rules");
    await sees(page, "No rules");
    await go(page, "Edit");
    await fillIn(page, { Rules: RULES.replace("then: deny", "then: allow") });
    await press(page, "Save");
    await sees(page, "rules[0].then");

    const other = { rules: [{ name: "other", when: { client: "wheel" }, then: "deny" }] };
    await post("/v1/rules", other, { method: "PUT" });
    await fillIn(page, { Rules: RULES });
    await press(page, "Save");
    await sees(page, "have changed since");
    assert.deepEqual(await get("/v1/rules"), other);

    await go(page, "Go back");
    await sees(page, "other");
    await go(page, "Edit");
    await fillIn(page, { Rules: RULES });
    await press(page, "Save");
    await sees(page, "test.ping or <b>");
    await sees(page, "At most 10% at a time");

    await go(page, "Run");
    await fillIn(page, { Target: "*", Function: "test.ping" });
    await press(page, "Run");
    await sees(page, "the rule no-ping denies test.ping on 2 minions");
  },
  /status of (403|412|422)/,
);
