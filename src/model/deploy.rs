//! The steps around each minion's turn in a rollout, and its rollback.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Expression, Map, MasterName, Target, TargetType, client::Client, period::Period, present};

pub const GET_PARAM: &str = "get_param";
pub const LIST_JOIN: &str = "list_join";
/// The one parameter that a step has.
pub const MINION: &str = "minion";

/// A call in each minion's turn. In `arg`, `kwarg` and `expect`, `{get_param: minion}` is that minion's id, and
/// `{list_join: [SEPARATOR, [PARTS]]}` makes a text with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StepCall {
    /// `local` unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Client>,
    /// For a step with a `tgt`, or on the master: the minion's own master unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<MasterName>,
    /// The minion whose turn it is, unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Expression>)]
    pub tgt: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tgt_type: Option<TargetType>,
    pub fun: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arg: Vec<Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// Each return must equal it; for a map, have those keys with those values.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub expect: Option<Value>,
    /// How long until silent minions are asked whether they still work: the job's unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

/// The call that undoes a rollout's job on a minion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackCall {
    pub fun: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arg: Vec<Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
}

impl StepCall {
    pub fn client(&self) -> Client {
        self.client.unwrap_or(Client::Local)
    }

    /// Whether it runs anywhere but on the minion whose turn it is.
    pub fn is_elsewhere(&self) -> bool {
        self.client() != Client::Local || self.tgt.as_ref().is_some_and(|tgt| *tgt != json!({GET_PARAM: MINION}))
    }

    /// `None` unless it has a `tgt` that is a text or a list of them.
    pub fn target(&self) -> Option<Target> {
        let tgt = Expression::deserialize(self.tgt.as_ref()?).ok()?;
        Some(Target { tgt, tgt_type: self.tgt_type.unwrap_or_default(), delimiter: None })
    }

    /// Whether the minion's id is in its arguments.
    pub fn takes_id(&self) -> bool {
        self.arg.iter().chain(self.kwarg.values()).any(has_function)
    }
}

pub fn has_function(value: &Value) -> bool {
    match value {
        Value::Object(fields) => is_function(fields) || fields.values().any(has_function),
        Value::Array(items) => items.iter().any(has_function),
        _ => false,
    }
}

fn is_function(fields: &Map) -> bool {
    fields.contains_key(GET_PARAM) || fields.contains_key(LIST_JOIN)
}

/// A step's value with the minion's id in it.
pub fn fill(value: &Value, minion: &str) -> Result<Value, &'static str> {
    match value {
        Value::Array(items) => items.iter().map(|item| fill(item, minion)).collect(),
        Value::Object(fields) if !is_function(fields) => {
            let filled = fields.iter().map(|(name, field)| Ok((name.clone(), fill(field, minion)?)));
            filled.collect::<Result<Map, _>>().map(Value::Object)
        }
        Value::Object(fields) if fields.len() > 1 => Err("a function must be the only key of its map"),
        Value::Object(fields) => match fields.get(LIST_JOIN) {
            Some(arguments) => join(&fill(arguments, minion)?),
            None if value[GET_PARAM] == MINION => Ok(minion.into()),
            None => Err("get_param: a step has only the parameter `minion`"),
        },
        scalar => Ok(scalar.clone()),
    }
}

/// The result of `list_join`, whose arguments are filled in.
fn join(arguments: &Value) -> Result<Value, &'static str> {
    const WRONG: &str = "list_join takes a string of 64 bytes at most, and a list of strings, numbers and booleans";
    let Some([Value::String(separator), Value::Array(items)]) = arguments.as_array().map(Vec::as_slice) else {
        return Err(WRONG);
    };
    let parts = items.iter().map(scalar_text).collect::<Option<Vec<_>>>();
    parts.filter(|_| separator.len() <= 64).map(|parts| parts.join(separator).into()).ok_or(WRONG)
}

pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
