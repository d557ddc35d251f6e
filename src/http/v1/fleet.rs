//! The fleet in numbers, and the filter that it shares with the list of minions.

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::fields::Limit;
use crate::{
    auth::Principal,
    fleet::{StateCount, Summary},
    http::{Api, body::Query, problem::Problem},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(count_minions)).routes(routes!(list_failing_states))
}

/// Declares a query that has the fleet's filters after its own fields. Serde cannot flatten one into a query string
/// and still refuse unknown fields.
macro_rules! filtered_query {
    (struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize, utoipa::IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        struct $name {
            $($own)*
            /// Only the minions that a call with this target would go to.
            tgt: Option<String>,
            tgt_type: Option<$crate::model::TargetType>,
            /// Only this master's minions.
            master: Option<$crate::model::MasterName>,
            presence: Option<$crate::fleet::Presence>,
            health: Option<$crate::salt::state_run::Health>,
            /// Last heard before this time, or never.
            seen_before: Option<$crate::model::Timestamp>,
            /// Any part of the id, in any letter case.
            search: Option<String>,
            /// With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them.
            grain: Option<String>,
            value: Option<String>,
            /// The id of a state that failed or drifted in the last highstate.
            state: Option<String>,
            /// The SLS of such a state.
            sls: Option<String>,
        }

        impl $name {
            fn filter(&self) -> Result<$crate::fleet::Filter, Problem> {
                if self.grain.is_some() != self.value.is_some() {
                    return Err(Problem::invalid("grain, value: give both or neither"));
                }
                Ok($crate::fleet::Filter {
                    target: self.tgt.as_ref().map(|tgt| $crate::model::Target::new(tgt, self.tgt_type.unwrap_or_default())),
                    master: self.master.clone(),
                    presence: self.presence,
                    health: self.health,
                    seen_before: self.seen_before,
                    search: self.search.clone(),
                    grain: self.grain.clone().zip(self.value.clone()),
                    state: self.state.clone(),
                    sls: self.sls.clone(),
                })
            }
        }
    };
}

pub(super) use filtered_query;

filtered_query! {
    struct CountQuery {
        /// Count the minions by this grain, such as `os` or `os_info:id`. It takes the right to run `grains.items`.
        by: Option<String>,
        /// The most groups.
        #[serde(default)]
        #[param(inline, required = false)]
        limit: Limit,
    }
}

/// Count minions
#[utoipa::path(get, path = "/v1/fleet", tag = "minions", params(CountQuery), responses(
    (status = 200, description = "Those that you may reach, by presence, by health and by a grain.", body = Summary, example = json!({
        "total": 3, "undecided": 0, "presence": {"up": 2, "down": 1, "unknown": 0},
        "health": {"in_sync": 1, "drifted": 0, "failed": 1, "unknown": 1},
        "groups": [{"value": "Debian-12", "count": 2}, {"value": "Debian-11", "count": 1}], "total_groups": 2}))))]
async fn count_minions(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<CountQuery>,
) -> Result<Json<Summary>, Problem> {
    let view = api.fleet.view(&viewer, query.filter()?, query.by.is_some()).await?;
    Ok(Json(view.summary(query.by, query.limit.get()).await))
}

filtered_query! {
    struct StatesQuery {
        #[serde(default)]
        #[param(inline, required = false)]
        limit: Limit,
    }
}

#[derive(Serialize, ToSchema)]
struct FailingStates {
    items: Vec<StateCount>,
}

/// List the states that fail or drift
#[utoipa::path(get, path = "/v1/fleet/states", tag = "minions", params(StatesQuery), responses(
    (status = 200, description = "From each minion's last highstate, if you may see that job. Failures come first.", body = FailingStates,
        example = json!({"items": [{"status": "failed", "sls": "web", "id": "nginx", "count": 1, "minions": ["web1"]}]}))))]
async fn list_failing_states(
    State(api): State<Api>,
    viewer: Principal,
    Query(query): Query<StatesQuery>,
) -> Result<Json<FailingStates>, Problem> {
    let view = api.fleet.view(&viewer, query.filter()?, false).await?;
    Ok(Json(FailingStates { items: view.states(query.limit.get()).await }))
}
