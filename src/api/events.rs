//! Events as `/v1` shows them and takes them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::model::{self, Event, Map, MasterName};

pub const STREAM_EXAMPLE: &str = "id: 00065b6f2a1c9d40c1d2e3f405162738\n\
    data: {\"tag\": \"salt/job/20261225040856123456/ret/web1\", \"data\": {\"id\":\"web1\",\"return\":true}}\n\n";

#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub struct EventDocument {
    /// Opaque.
    pub id: String,
    pub tag: String,
    #[schema(value_type = Value)]
    pub data: model::Json,
    /// Where it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub master: Option<MasterName>,
}

impl From<&Event> for EventDocument {
    fn from(event: &Event) -> Self {
        Self {
            id: event.id.to_string(),
            tag: event.tag.clone(),
            data: event.data.clone(),
            master: Some(event.master.clone()).filter(|master| !master.is_several()),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tag": "shop/approved", "data": {"by": "ci"}})))]
pub struct NewEvent {
    #[schema(min_length = 1, max_length = 1024)]
    pub tag: String,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub data: Map,
    /// On whose bus: your own master's, or else that of the replica which takes the request, unless it is given.
    pub master: Option<MasterName>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"tag": "shop/approved"})))]
pub struct Fired {
    pub tag: String,
}

pub fn page_example() -> Value {
    let event = json!({"id": "00065b6f2a1c9d40c1d2e3f405162738", "tag": "salt/job/20261225040856123456/ret/web1",
        "data": {"id": "web1", "return": true}});
    json!({"next": null, "items": [event]})
}
