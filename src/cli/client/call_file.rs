//! A whole `local` call, read from a file.

use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    input::{bad_file, read_file},
    output::printable,
};
use crate::{
    api::calls::LocalCall,
    cli::Failure,
    model::{
        Map,
        big_integers::{self, Syntax},
        yaml,
    },
};

/// Only the file gives these.
const OWN_FIELDS: [&str; 3] = ["tgt", "tgt_type", "fun"];

/// The body for the gateway: the file's fields, and those of `flags` that the file leaves out.
pub fn read(path: &Path, flags: &LocalCall) -> Result<Map, Failure> {
    let mut fields = parse(&read_file(path)?).map_err(|why| bad_file(path, printable(&why)))?;
    let is_unset = |value: &Value| [json!(null), json!(false), json!([]), json!({})].contains(value);
    let given: Map = serde_json::from_value(json!(flags))?;
    for (name, value) in given {
        if OWN_FIELDS.contains(&name.as_str()) || is_unset(&value) {
            continue;
        }
        if fields.get(&name).is_some_and(|own| !own.is_null() && *own != value) {
            let flag = flag_of(&name);
            return Err(bad_file(path, format!("{name}: {flag} gives another value; leave one of the two out")));
        }
        fields.insert(name, value);
    }
    Ok(fields)
}

fn flag_of(field: &str) -> String {
    match field {
        "master" => "--master or SALTGATE_MASTER".into(),
        "max_failures" => "--max-failures or --failhard".into(),
        _ => format!("--{}", field.replace('_', "-")),
    }
}

/// Reads as the gateway reads a body. The fields are checked here, so that a line number is one of the file's.
fn parse(text: &str) -> Result<Map, String> {
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    let json = is_json.then(|| big_integers::quote(text, Syntax::Json));
    let document = match &json {
        Some(json) => serde_json::from_str(json).map_err(|error| error.to_string())?,
        None => yaml::parse(text).map_err(|error| error.to_string())?,
    };
    let fields = document.as_object().ok_or("write a call as a map, such as {tgt: '*', fun: test.ping}")?;
    let call: Result<LocalCall, _> = match &json {
        // Only the text still shows a field that is given twice.
        Some(json) => serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)),
        None => serde_path_to_error::deserialize(&document),
    };
    call.map(|_| fields.clone()).map_err(|error| match error.path().to_string().as_str() {
        "." => error.inner().to_string(),
        field => format!("{field}: {}", error.inner()),
    })
}
