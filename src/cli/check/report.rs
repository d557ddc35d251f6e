//! Prints a line for each check, and counts those that fail.

use std::fmt::Display;

/// The outcome of one check: what works, or what to fix.
pub type Finding = Result<String, String>;

#[derive(Default)]
pub struct Report {
    pub failures: usize,
}

impl Report {
    pub fn line(verdict: &str, subject: &str, text: impl Display) {
        output!("{verdict:<8}{subject}: {text}");
    }

    pub fn add(&mut self, subject: &str, finding: Finding) {
        if let Some(text) = self.unless_failed(subject, finding) {
            Self::line("ok", subject, text);
        }
    }

    pub fn unless_failed<T>(&mut self, subject: &str, outcome: Result<T, impl Display>) -> Option<T> {
        self.failures += usize::from(outcome.is_err());
        outcome.inspect_err(|why| Self::line("FAILED", subject, why)).ok()
    }
}
