use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a function runs: on minions (`local`), or on the master (`runner`, `wheel`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Client {
    Local,
    Runner,
    Wheel,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
