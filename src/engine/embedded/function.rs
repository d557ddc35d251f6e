//! The definition of a function, and the ways in which one fails.

use std::{io, time::Duration};

use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::{
    model::Map,
    salt::python::{self, Arguments, BindError},
};

/// The most that a command's output, or a file, brings into a return: Salt's own `max_event_size`.
pub const MAX_OUTPUT: usize = 1 << 20;

pub struct Function<Context> {
    pub name: &'static str,
    /// As [`Arguments::bind`] reads it.
    pub signature: &'static str,
    pub doc: &'static str,
    pub run: for<'a> fn(&'a Context, Arguments) -> BoxFuture<'a, Outcome>,
}

impl<Context: Sync> Function<Context> {
    pub async fn call(&self, context: &Context, positional: Vec<Value>, keywords: Map) -> Outcome {
        (self.run)(context, Arguments::bind(self.name, self.signature, positional, keywords)?).await
    }
}

pub type Outcome = Result<Reply, Failure>;

pub struct Reply {
    pub value: Value,
    pub retcode: i64,
}

pub fn ok(value: impl Into<Value>) -> Outcome {
    Ok(Reply { value: value.into(), retcode: 0 })
}

/// For a function that has nothing to wait for.
pub fn ready<'a>(outcome: Outcome) -> BoxFuture<'a, Outcome> {
    Box::pin(std::future::ready(outcome))
}

/// Salt's kinds of exception. A minion reports each in its own words.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("TypeError: {0}")]
    Arguments(String),
    #[error("SaltInvocationError: {0}")]
    Invocation(String),
    #[error("CommandExecutionError: {0}")]
    Execution(String),
    #[error("{kind}: {message}")]
    Exception { kind: &'static str, message: String },
}

impl From<BindError> for Failure {
    fn from(error: BindError) -> Self {
        match error {
            BindError::UnknownKeywords(_) => Self::Invocation(error.to_string()),
            BindError::Mismatch(problem) => Self::Arguments(problem),
        }
    }
}

impl Failure {
    pub fn exception(kind: &'static str, message: impl ToString) -> Self {
        Self::Exception { kind, message: message.to_string() }
    }

    /// An I/O error, with the exception and the message that Python has for it.
    pub fn os(error: &io::Error, path: &str) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => "FileNotFoundError",
            io::ErrorKind::PermissionDenied => "PermissionError",
            io::ErrorKind::AlreadyExists => "FileExistsError",
            io::ErrorKind::IsADirectory => "IsADirectoryError",
            io::ErrorKind::NotADirectory => "NotADirectoryError",
            _ => "OSError",
        };
        let text = error.to_string();
        let reason = text.split(" (os error").next().unwrap_or_default();
        let number = error.raw_os_error().map(|number| format!("[Errno {number}] ")).unwrap_or_default();
        Self::exception(kind, format!("{number}{reason}: {}", python::quoted(path)))
    }

    /// An option such as `runas` is refused, since ignoring it would do something that was not asked for.
    pub fn not_offered(option: &str) -> Self {
        Self::Invocation(format!("the embedded engine does not offer the option '{option}'"))
    }
}

pub fn seconds(value: &Value) -> Result<Duration, Failure> {
    let length = value.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    length.ok_or_else(|| Failure::exception("ValueError", format!("{value} is not a number of seconds")))
}
