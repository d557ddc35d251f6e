use serde_json::{Value, json};

use crate::{
    engine::embedded::{
        function::{Failure, Function, Outcome, Reply, ok, ready, seconds},
        minion::Table,
    },
    salt::python::{self, Arguments},
};

pub static TABLE: Table = &[
    Function { name: "test.ping", signature: "", doc: "Return true.", run: |_, _| ready(ok(true)) },
    Function {
        name: "test.echo",
        signature: "text",
        doc: "Return `text`.",
        run: |_, arguments| ready(ok(arguments.get("text").cloned())),
    },
    Function {
        name: "test.arg",
        signature: "* **",
        doc: "Return the arguments, as `args` and `kwargs`.",
        run: |minion, arguments| {
            ready(ok(json!({"args": arguments.more, "kwargs": minion.with_load(arguments.keywords)})))
        },
    },
    Function {
        name: "test.sleep",
        signature: "length",
        doc: "Sleep for `length` whole seconds.",
        run: |_, arguments| Box::pin(sleep(arguments)),
    },
    Function {
        name: "test.retcode",
        signature: "code?",
        doc: "Return true, with the retcode `code`, 42 by default.",
        run: |_, arguments| {
            ready(arguments.get("code").map_or(Ok(42), int).map(|retcode| Reply { value: true.into(), retcode }))
        },
    },
    Function {
        name: "test.exception",
        signature: "message?",
        doc: "Fail with an exception that says `message`.",
        run: |_, arguments| {
            ready(Err(Failure::exception("Exception", arguments.text("message").unwrap_or("Test Exception".into()))))
        },
    },
];

fn int(value: &Value) -> Result<i64, Failure> {
    let text = python::text(value);
    value.as_f64().map(|number| number as i64).or_else(|| python::int(&text)).ok_or_else(|| {
        Failure::exception("ValueError", format!("invalid literal for int() with base 10: {}", python::quoted(&text)))
    })
}

async fn sleep(arguments: Arguments) -> Outcome {
    let length = int(arguments.get("length").unwrap_or(&Value::Null))?;
    tokio::time::sleep(seconds(&length.into())?).await;
    ok(true)
}
