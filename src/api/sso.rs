//! The steps of a single sign-on.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Timestamp;

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"provider": "login.example.com"})))]
pub struct SignOnProvider {
    /// Its host. `null` unless the gateway has `--oidc-client-id`.
    #[schema(required)]
    pub provider: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"redirect_uri": "https://salt.example.com/ui/sso"})))]
pub struct SignOnRequest {
    /// Where the provider sends a browser back to. Without it, this is the device flow.
    #[schema(value_type = Option<String>)]
    pub redirect_uri: Option<url::Url>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"url": "https://login.example.com/device", "user_code": "WDJB-MJHT", "interval": 5, "ticket": "qk3v",
    "expires_at": "2026-12-25T04:18:56.000000Z"})))]
pub struct SignOnInvitation {
    /// Where the person signs on.
    pub url: String,
    /// In the device flow: what they check or type there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_code: Option<String>,
    /// In the device flow: the seconds to wait before each try to finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<u64>,
    /// Keep it to yourself, for `/v1/sso/finish`.
    pub ticket: String,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"ticket": "qk3v", "code": "SplxlOBe", "state": "af0ifjsl"})))]
pub struct SignOnResult {
    pub ticket: String,
    /// Both as the provider gave them to the browser. The device flow has neither.
    pub code: Option<String>,
    pub state: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"interval": 5})))]
pub struct SignOnPending {
    /// Try again after this many seconds.
    pub interval: u64,
}
