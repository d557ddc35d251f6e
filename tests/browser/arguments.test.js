import assert from "node:assert/strict";
import { test } from "node:test";

import { readCall, writeArguments, writeFunctions } from "../../src/http/ui/assets/lib/arguments.js";
import { parseJson, writeJson } from "../../src/http/ui/assets/lib/json.js";

test("arguments are read as a shell and the salt command read them", () => {
  const line = String.raw`'df -h' a\ b 1 0755 -1.5 '"1"' yes None a==b '[ -e x ]; ls' '{a' ''
    test=True pillar='{port: 80, hosts: [a, "b c"], url: http://x/y}' json='{"a":[1,null]}'`;
  assert.deepEqual(readCall("test.arg", line), {
    fun: "test.arg",
    arg: ["df -h", "a b", 1, 755, -1.5, "1", true, null, "a==b", "[ -e x ]; ls", "{a", ""],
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
    { fun: ["test.arg"], arg: [[1]], kwarg: {} },
    { fun: "test.arg", arg: [], kwarg: { "a b": 1, "1x": 2, "a=b": 3 } },
  ];
  for (const call of calls) assert.deepEqual(readCall(writeFunctions(call.fun), writeArguments(call)), call);
});

test("a typed number keeps its type and its digits", () => {
  const line =
    "2.0 -0.0 1. .5 +007 -0 1.10 1.5e+300 1e5 18446744073709551616 '{ver: 2.0, 443: a, 80: [9007199254740993]}'";
  assert.equal(
    writeJson(readCall("test.arg", line).arg),
    '[2.0,-0.0,1.0,0.5,7,0,1.10,1.5e+300,"1e5",18446744073709551616,{"ver":2.0,"443":"a","80":[9007199254740993]}]',
  );
});

test("JSON goes through the form and comes back the same", () => {
  const values = String.raw`[2.0,-1.5,0.1,1.0e+20,1.5e-7,-18446744073709551616,"2.0","a\\","\":1.0,",true,null,[],{},{"b":0,"2":[1.0],"1":{},"__proto__":3.0}]`;
  const arg = parseJson(values);
  assert.equal(writeJson(arg), values);
  assert.equal(writeJson(parseJson(writeJson(arg, "\n"))), values);
  assert.equal(writeJson(readCall("test.arg", writeArguments({ fun: "test.arg", arg, kwarg: {} })).arg), values);
  assert.equal(writeJson(parseJson("[1e20, 1E-7, 1e+21]")), "[1.0e+20,1.0e-7,1.0e+21]");
  assert.throws(() => parseJson('[1.0, "open'), SyntaxError);
});
