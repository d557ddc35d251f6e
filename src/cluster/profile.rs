use serde::{Deserialize, Serialize};

use crate::{
    engine::{Capabilities, salt::MasterConfig},
    model::Map,
};

/// What a replica tells the others of its master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Its id in its Salt cluster.
    pub peer: Option<String>,
    pub is_up: bool,
    pub capabilities: Capabilities,
    /// The settings that limit what a call through any replica may do. `None` for the embedded engine.
    pub settings: Option<Map>,
}

impl Profile {
    pub fn new(master: Option<&MasterConfig>, capabilities: Capabilities) -> Self {
        let peer = master.and_then(MasterConfig::peer_id);
        let settings = master.map(MasterConfig::access_settings);
        Self { peer, is_up: true, capabilities, settings }
    }
}
