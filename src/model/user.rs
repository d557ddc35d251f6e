use std::fmt;

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// Who someone is. The same name under another eauth is another user.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct User {
    pub eauth: String,
    pub name: String,
}

impl User {
    pub fn new(eauth: impl Into<String>, name: impl Into<String>) -> Self {
        Self { eauth: eauth.into(), name: name.into() }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.eauth, self.name)
    }
}

impl std::str::FromStr for User {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_part = |part: &str| (1..=1024).contains(&part.len()) && !part.contains(char::is_control);
        let parts = text.split_once(':').filter(|(eauth, name)| is_part(eauth) && is_part(name));
        parts.map(|(eauth, name)| Self::new(eauth, name)).ok_or("write EAUTH:NAME, such as key:ci or local:ann")
    }
}

/// Whom a job, an event or a stack belongs to. Its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    #[serde(flatten)]
    pub user: User,
    /// When their account was made, which tells it from an earlier one of the same name. `None` for a user of the
    /// master or of OIDC, and where it was not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Timestamp>,
}

impl From<User> for Owner {
    fn from(user: User) -> Self {
        Self { user, account: None }
    }
}

impl Owner {
    /// Whether what `other` has begun at that time is this owner's. An account owns nothing from before it was made.
    pub fn owns(&self, other: &Self, begun_at: Timestamp) -> bool {
        self.user == other.user && self.account.is_none_or(|made_at| other.account.unwrap_or(begun_at) >= made_at)
    }
}

/// A password, token or key. It cannot be printed or serialised by accident.
#[derive(Clone, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String, format = Password)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// For `serialize_with`, in a message that is encrypted.
    pub fn write_exposed<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
