//! The schema of the rules. The gateway reads them as a tree, so that it can name every fault at once.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{Jid, MasterName};

#[derive(ToSchema)]
#[schema(examples(example))]
#[expect(dead_code, reason = "it describes what `Rules::check` reads")]
pub struct RulesDocument {
    /// Every rule that matches applies.
    rules: Vec<RuleDocument>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `Rules::check` reads")]
struct RuleDocument {
    name: String,
    when: ConditionDocument,
    #[schema(nullable = false)]
    unless: Option<ConditionDocument>,
    /// `deny`, `exclusive`, `{approvals: N}`, `{max_batch: N}`, or `{max_unavailable: N}` with maybe a grain as `per`.
    /// The last two take a count or a percentage.
    then: Value,
}

/// Holds when each of its fields does. All but `tgt` and `more_than` also take a list, of which one must hold.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `Rules::check` reads")]
struct ConditionDocument {
    /// A glob of functions.
    fun: Option<Value>,
    /// A glob of `EAUTH:NAME`.
    user: Option<Value>,
    /// A glob of masters' names.
    master: Option<Value>,
    /// `local`, `ssh`, `runner` or `wheel`.
    client: Option<Value>,
    /// `{from, to, timezone}` with dates, or `{days, from, to, timezone}` with times of day.
    during: Option<Value>,
    /// A compound target. In `when`, the call reaches one of its minions; in `unless`, those minions are exempt.
    #[schema(nullable = false)]
    tgt: Option<String>,
    /// The call reaches more minions than this.
    #[schema(nullable = false)]
    more_than: Option<usize>,
}

/// Which places to free. Give `minion`, `jid`, or both.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"minion": "db1"})))]
pub struct FreePlaces {
    /// A minion's id.
    pub minion: Option<String>,
    /// Only on this master.
    pub master: Option<MasterName>,
    /// Only what this job holds.
    pub jid: Option<Jid>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FreedPlaces {
    /// How many places, exclusive holds and marks as drained were removed.
    pub freed: u64,
}

pub fn example() -> Value {
    serde_json::json!({"rules": [{"name": "no-wide-shell", "when": {"fun": "cmd.*", "more_than": 50}, "then": "deny"}]})
}
