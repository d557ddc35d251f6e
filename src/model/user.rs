use std::fmt;

use serde::{Deserialize, Serialize};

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
