//! The list of all modules, and the functions that tell of it.

use serde_json::Value;

use super::{cmd, event, file, grains, saltutil, test};
use crate::{
    engine::embedded::{
        function::{Function, ok, ready},
        minion::{Minion, Table},
    },
    model::Map,
    salt::{Glob, python},
};

pub static TABLE: Table = &[
    Function {
        name: "sys.list_functions",
        signature: "* **",
        doc: "Return the names of all functions, or of those in the modules or globs that are given.",
        run: |_, arguments| ready(ok(docs(&arguments.more).into_iter().map(|(name, _)| name).collect::<Value>())),
    },
    Function {
        name: "sys.doc",
        signature: "*",
        doc: "Return what all functions do, or those in the modules or globs that are given.",
        run: |_, arguments| ready(ok(docs(&arguments.more))),
    },
];

fn all() -> impl Iterator<Item = &'static Function<Minion>> {
    [test::TABLE, cmd::TABLE, saltutil::TABLE, file::TABLE, grains::TABLE, event::TABLE, TABLE].into_iter().flatten()
}

pub fn find(name: &str) -> Option<&'static Function<Minion>> {
    all().find(|function| function.name == name)
}

fn docs(patterns: &[Value]) -> Map {
    let globs = patterns
        .iter()
        .map(python::text)
        .flat_map(|pattern| [Glob::new(&pattern), Glob::new(&format!("{}.*", pattern.trim_end_matches('.')))]);
    let globs: Vec<_> = globs.collect();
    let wanted = all().filter(|function| globs.is_empty() || globs.iter().any(|glob| glob.matches(function.name)));
    let mut docs: Map = wanted.map(|function| (function.name.to_owned(), function.doc.into())).collect();
    docs.sort_keys();
    docs
}

/// What a minion returns for a function that it lacks. As in Salt, it lists the functions that begin with that name.
pub fn not_available(fun: &str) -> Value {
    let mut similar = docs(&[format!("{fun}*").into()]);
    let complaint = format!("'{fun}' is not available.").into();
    if similar.is_empty() {
        return complaint;
    }
    similar.insert(fun.to_owned(), complaint);
    similar.into()
}
