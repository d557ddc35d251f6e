//! How far the [conversion](super::upgrade) of an earlier release's keys has come.

use std::sync::atomic::AtomicBool;

use tokio::sync::Mutex;

use crate::model::MasterName;

pub struct UpgradeState {
    /// The master that is given to what was stored without one.
    pub unnamed: MasterName,
    pub is_done: AtomicBool,
    /// The last key that was converted. A caller may give up at any time, and the next goes on from here.
    pub progress: Mutex<String>,
}

impl UpgradeState {
    pub fn new(unnamed: MasterName) -> Self {
        Self { unnamed, is_done: AtomicBool::new(false), progress: Mutex::default() }
    }
}
