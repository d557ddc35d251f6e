//! Steering a rollout. Its waves and its plans are `rollouts`' own `Progress` and `PlanGroup`.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::Limit;
use crate::model::{
    Jid,
    rollout::{Phase, Step},
};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"comment": "CHG-1042"})))]
pub struct Decision {
    /// It stands in the job's `steps`.
    #[schema(max_length = 1000)]
    pub comment: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PlanQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    pub cursor: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ApprovalsQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<Jid>,
}

/// The data of the event `saltgate/job/JID/phase`.
#[derive(Deserialize)]
pub struct PhaseChange {
    pub phase: Option<Phase>,
    #[serde(flatten)]
    pub step: Step,
}
