//! The wheel functions.

use serde_json::{Value, json};

use super::{
    function::{Failure, Function, Outcome, ok, ready},
    host::Host,
    keys::KeyState::{self, Accepted, Pending, Rejected},
};
use crate::{
    model::{Map, RawEvent},
    salt::{Glob, python::Arguments},
};

pub static WHEEL: &[Function<Host>] = &[
    Function {
        name: "key.list_all",
        signature: "",
        doc: "List the minions by the state of their keys.",
        run: |host, _| ready(ok(list_all(host))),
    },
    Function {
        name: "key.list",
        signature: "match",
        doc: "List the minions whose keys are accepted, unaccepted, rejected or denied, or all.",
        run: |host, arguments| ready(list(host, &arguments.text("match").unwrap_or_default())),
    },
    Function {
        name: "key.accept",
        signature: "match include_rejected? include_denied?",
        doc: "Accept the pending keys that match a glob.",
        run: |host, arguments| Box::pin(decide(host, arguments, "accept", ("include_rejected", Rejected), Accepted)),
    },
    Function {
        name: "key.reject",
        signature: "match include_accepted? include_denied?",
        doc: "Reject the pending keys that match a glob.",
        run: |host, arguments| Box::pin(decide(host, arguments, "reject", ("include_accepted", Accepted), Rejected)),
    },
    Function {
        name: "key.delete",
        signature: "match",
        doc: "Delete the keys that match a glob. Their minions ask again, and so are pending.",
        run: |host, arguments| Box::pin(delete(host, arguments)),
    },
];

/// Leaves out the states that none of the minions is in.
fn by_state(host: &Host, ids: &[String]) -> Map {
    let keys = host.fleet.keys.states();
    let lists = [("minions", Accepted), ("minions_pre", Pending), ("minions_rejected", Rejected)]
        .map(|(name, state)| (name, ids.iter().filter(|id| keys.of(id) == state).cloned().collect::<Vec<_>>()));
    lists.into_iter().filter(|(_, ids)| !ids.is_empty()).map(|(name, ids)| (name.to_owned(), ids.into())).collect()
}

pub(super) fn list_all(host: &Host) -> Map {
    let names = ["minions", "minions_pre", "minions_rejected", "minions_denied", "local"];
    let empty = names.map(|name| (name.to_owned(), Value::Array(Vec::new())));
    empty.into_iter().chain(by_state(host, host.fleet.ids())).collect()
}

fn list(host: &Host, state: &str) -> Outcome {
    let names = [
        ("acc", "minions"),
        ("pre", "minions_pre"),
        ("un", "minions_pre"),
        ("rej", "minions_rejected"),
        ("den", "minions_denied"),
    ];
    let mut lists = list_all(host);
    lists.retain(|list, _| {
        state.starts_with("all") || names.iter().any(|(start, name)| state.starts_with(start) && list == name)
    });
    ok(lists)
}

fn matching(host: &Host, arguments: &Arguments) -> Vec<String> {
    let globs: Vec<_> = arguments.list("match").iter().map(|pattern| Glob::new(pattern)).collect();
    host.fleet.ids().iter().filter(|id| globs.iter().any(|glob| glob.matches(id))).cloned().collect()
}

async fn decide(host: &Host, arguments: Arguments, act: &str, also: (&str, KeyState), to: KeyState) -> Outcome {
    let ids = matching(host, &arguments);
    let from = if arguments.flag(also.0, false) { vec![Pending, also.1] } else { vec![Pending] };
    change(host, ids.clone(), act, from, to).await?;
    ok(by_state(host, &ids))
}

async fn delete(host: &Host, arguments: Arguments) -> Outcome {
    change(host, matching(host, &arguments), "delete", vec![Accepted, Pending, Rejected], Pending).await?;
    ok(Map::new())
}

async fn change(host: &Host, ids: Vec<String>, act: &str, from: Vec<KeyState>, to: KeyState) -> Result<(), Failure> {
    let fleet = host.fleet.clone();
    let changed = tokio::task::spawn_blocking(move || fleet.keys.change(ids, &from, to)).await;
    let changed = changed.unwrap_or_else(|error| Err(error.into()));
    for id in changed.map_err(|error| Failure::exception("OSError", format!("the keys were not saved: {error}")))? {
        host.emit(|| RawEvent::new("salt/key", json!({"result": true, "act": act, "id": id}))).await;
    }
    Ok(())
}
