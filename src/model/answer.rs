//! One return, and what saltgate notes beside its value.

use std::collections::HashMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{Jid, Json, Map, Reason, Timestamp};

/// What stands in the place of a secret.
pub const MASK: &str = "[redacted]";
/// What Salt puts in the place of a value that is above `max_event_size`.
pub const TRIMMED: &str = "VALUE_TRIMMED";

/// What one minion, or the master, answered. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Return {
    pub jid: Jid,
    pub minion: String,
    /// Several functions are joined by commas.
    pub fun: String,
    pub value: Json,
    /// Of several functions, the first that is not zero.
    pub retcode: i64,
    pub success: bool,
    pub ended_at: Timestamp,
    /// What salt-api's clients also see of a return: `out`, and the `retcode` of each of several functions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Json>,
    /// A later return may replace it. It is the master's trimmed copy, a return that saltgate made up for a missing
    /// one, or one that waits for its check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// `value` is `null` here, and the real one is in the store alone. Such a return is never written anywhere.
    #[serde(skip)]
    pub unloaded: bool,
}

/// Why a rollout has set a return's `success` as it did. It is stored in the return's `extra`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub reason: Option<Reason>,
    /// The check or the preview that decided.
    pub job: Option<Jid>,
}

/// Stands in the `extra` of a return whose value is encrypted.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Encrypted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Jid>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_trimmed: bool,
}

impl Encrypted {
    pub const FIELD: &str = "encrypted";
}

/// Why a return has failed, where its retcode does not tell. It is stored in the return's `extra`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub is_success_to_salt: bool,
}

impl Return {
    /// The first return of a minion stands, unless it is provisional and the later one is not.
    pub fn replaces(&self, stored: &Self) -> bool {
        stored.provisional && !self.provisional
    }

    /// Most returns have no such field, and cost no parsing.
    fn in_extra<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        let extra = self.extra.as_ref().filter(|extra| extra.text().contains(field))?;
        let fields: HashMap<&str, &RawValue> = serde_json::from_str(extra.text()).ok()?;
        serde_json::from_str(fields.get(field)?.get()).ok()
    }

    pub fn set_extra(&mut self, field: &str, value: Option<Value>) {
        let mut extra: Map =
            self.extra.as_ref().and_then(|own| serde_json::from_str(own.text()).ok()).unwrap_or_default();
        match value {
            Some(value) => extra.insert(field.into(), value),
            None => extra.shift_remove(field),
        };
        self.extra = Some(Json::from(&Value::Object(extra)));
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.in_extra("verdict")
    }

    pub fn failure(&self) -> Option<Failure> {
        self.in_extra("failure")
    }

    /// What salt-api's clients are told.
    pub fn is_success_to_salt(&self) -> bool {
        self.failure().map_or(self.success, |failure| failure.is_success_to_salt)
    }

    /// Whether its value is secret, and is not here in clear.
    pub fn is_encrypted(&self) -> bool {
        self.in_extra::<Encrypted>(Encrypted::FIELD).is_some()
    }

    /// The jobs whose secret returns it repeats.
    pub fn quotes(&self) -> Vec<Jid> {
        self.in_extra::<Encrypted>(Encrypted::FIELD).map(|own| own.quotes).unwrap_or_default()
    }

    /// A copy with the value masked, for someone who may not read it.
    pub fn withheld(&self) -> Self {
        let mut withheld = Self { value: Json::from(&Value::from(MASK)), unloaded: false, ..self.clone() };
        withheld.set_extra(Encrypted::FIELD, Some(serde_json::json!(Encrypted::default())));
        withheld
    }

    /// A copy with a rollout's verdict. It also sets the retcode, since salt-api's clients go by that.
    pub fn with_verdict(&self, success: bool, verdict: Verdict) -> Self {
        let mut judged = Self { success, retcode: i64::from(!success), ..self.clone() };
        judged.set_extra("verdict", Some(serde_json::json!(verdict)));
        judged
    }

    /// Whether it succeeded, and counts as a failure until its check has passed.
    pub fn is_unchecked(&self) -> bool {
        self.provisional && self.verdict().is_some_and(|verdict| verdict.reason == Some(Reason::Unchecked))
    }

    /// Whether a rollout wrote it for a minion that gave no return.
    pub fn is_stand_in(&self) -> bool {
        self.provisional && self.verdict().is_some_and(|verdict| verdict.reason != Some(Reason::Unchecked))
    }

    pub fn is_trimmed(&self) -> bool {
        let is_in_secret = || self.in_extra::<Encrypted>(Encrypted::FIELD).is_some_and(|own| own.is_trimmed);
        self.provisional && (self.value.text().contains(TRIMMED) || is_in_secret())
    }

    pub fn without_value(&self) -> Self {
        Self { value: Json::from(&Value::Null), unloaded: true, ..self.clone() }
    }
}
