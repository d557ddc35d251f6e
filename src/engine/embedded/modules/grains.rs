use serde_json::Value;

use crate::{
    engine::embedded::{
        function::{Failure, Function, Outcome, ok, ready},
        minion::Table,
    },
    model::Map,
    salt::{
        matcher,
        python::{self, Arguments},
    },
};

pub static TABLE: Table = &[
    Function {
        name: "grains.items",
        signature: "sanitize?",
        doc: "Return all grains.",
        run: |minion, arguments| match arguments.flag("sanitize", false) {
            true => ready(Err(Failure::not_offered("sanitize"))),
            false => ready(ok(minion.grains())),
        },
    },
    Function {
        name: "grains.item",
        signature: "* **",
        doc: "Return the grains that are named, each under its name.",
        run: |minion, arguments| ready(item(&minion.grains(), &arguments)),
    },
    Function {
        name: "grains.get",
        signature: "key default? delimiter? ordered?",
        doc: "Return the grain at `key`, a path such as `ipv4:0`, or else `default`.",
        run: |minion, arguments| {
            ready(ok(get(&minion.grains(), &arguments.text("key").unwrap_or_default(), &arguments)))
        },
    },
];

fn get(grains: &Value, key: &str, arguments: &Arguments) -> Value {
    let found = matcher::traverse(grains, key, &arguments.text("delimiter").unwrap_or(":".into()));
    found.or(arguments.given("default")).cloned().unwrap_or("".into())
}

fn item(grains: &Value, arguments: &Arguments) -> Outcome {
    if arguments.flag("sanitize", false) {
        return Err(Failure::not_offered("sanitize"));
    }
    let keys = arguments.more.iter().map(python::text);
    ok(keys.map(|key| (key.to_string(), get(grains, &key, arguments))).collect::<Map>())
}
