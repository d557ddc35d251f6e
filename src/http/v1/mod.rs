//! The native API.

mod accounts;
mod actions;
mod audit;
mod calls;
mod csv;
mod events;
mod fields;
mod fleet;
mod job_reply;
mod jobs;
mod masters;
mod minions;
mod minions_csv;
mod permissions;
mod results;
mod rollouts;
mod rules;
mod session;
mod sso;
mod stacks;
mod webhooks;

use utoipa_axum::router::OpenApiRouter;

use super::state::Api;

pub fn routes() -> OpenApiRouter<Api> {
    session::routes()
        .merge(calls::routes())
        .merge(jobs::routes())
        .merge(results::routes())
        .merge(rollouts::routes())
        .merge(minions::routes())
        .merge(fleet::routes())
        .merge(masters::routes())
        .merge(events::routes())
        .merge(stacks::routes())
        .merge(rules::routes())
        .merge(actions::routes())
        .merge(webhooks::routes())
        .merge(accounts::routes())
        .merge(permissions::routes())
        .merge(audit::routes())
        .merge(sso::routes())
}
