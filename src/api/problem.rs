//! The reply to a request that has failed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Jid;

/// An error, as RFC 9457 has it.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemDocument {
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// Names the kind of error, and stays the same from release to release.
    pub code: String,
    /// Names the cause, for a person.
    pub detail: String,
    /// The job that the failed request left behind. Look it up before you send the call again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub jid: Option<Jid>,
    /// Each fault, where a document has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    /// Where in the document.
    pub path: String,
    pub detail: String,
}
