import assert from "node:assert/strict";
import { test } from "node:test";

import { readCall, writeArguments } from "../../src/http/ui/assets/lib/arguments.js";

test("arguments are read as a shell and the salt command read them", () => {
  const line = String.raw`'df -h' a\ b 1 0755 -1.5 '"1"' yes None 20261225040856123456 a==b '[ -e x ]; ls' '{a' ''
    test=True pillar='{port: 80, hosts: [a, "b c"], url: http://x/y}' json='{"a":[1,null]}'`;
  assert.deepEqual(readCall("test.arg", line), {
    fun: "test.arg",
    arg: ["df -h", "a b", 1, 755, -1.5, "1", true, null, "20261225040856123456", "a==b", "[ -e x ]; ls", "{a", ""],
    kwarg: { test: true, pillar: { port: 80, hosts: ["a", "b c"], url: "http://x/y" }, json: { a: [1, null] } },
  });
  assert.throws(() => readCall("cmd.run", "echo 'open"), /quote is not closed/);
});

test("a job's arguments read back as they were", () => {
  const values = [
    "it's",
    "1",
    "true",
    "None",
    "a=b",
    "=",
    ",",
    "[1]",
    '"q"',
    "two\nlines",
    "",
    1.5,
    null,
    { a: ["b: c"] },
  ];
  const calls = [
    { fun: "test.arg", arg: values, kwarg: Object.fromEntries(values.map((value, index) => [`k${index}`, value])) },
    { fun: ["test.ping", "test.arg"], arg: [[], [",", 1, { x: "y", __kwarg__: true }]], kwarg: {} },
  ];
  for (const call of calls) assert.deepEqual(readCall(call.fun.toString(), writeArguments(call)), call);
});
