use std::{fmt::Display, process::ExitCode};

use crate::config::ConfigError;

/// Why a command did not do its work: one line for the person, and an exit status for their script.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// The command was right, and did not work: status 1.
    pub fn new(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    /// A flag, a setting or a file has to be fixed first: status 2.
    pub fn usage(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn status(&self) -> u8 {
        self.status
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            note!("saltgate: {}", self.message);
        }
        self.status.into()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        if chain.any(|error| error.is::<ConfigError>()) { Self::usage(error) } else { Self::new(error) }
    }
}
