//! The size of a batch or of a wave.

use std::{num::NonZeroUsize, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How many minions run a call at a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Batch {
    Count(NonZeroUsize),
    Percent(f64),
}

#[derive(Debug, thiserror::Error)]
#[error("a batch is a count from 1, or a percentage such as \"25%\"")]
pub struct BadBatch;

impl Batch {
    /// Rounded down, as Salt does, and at least one.
    pub fn size(self, minions: usize) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Percent(percent) => ((percent / 100.0 * minions as f64) as usize).max(1),
        }
    }
}

impl FromStr for Batch {
    type Err = BadBatch;

    fn from_str(text: &str) -> Result<Self, BadBatch> {
        match text.trim().strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|p| *p > 0.0 && *p <= 100.0).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        }
        .ok_or(BadBatch)
    }
}

impl From<Batch> for Value {
    fn from(batch: Batch) -> Self {
        match batch {
            Batch::Count(count) => count.get().into(),
            Batch::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

impl TryFrom<Value> for Batch {
    type Error = BadBatch;

    fn try_from(value: Value) -> Result<Self, BadBatch> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}
