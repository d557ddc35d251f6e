//! The native API.

mod accounts;
mod actions;
mod audit;
mod calls;
mod changes;
mod csv;
mod events;
mod fields;
mod fleet;
mod job_reply;
mod jobs;
mod masters;
mod minions;
mod minions_csv;
mod packages;
mod permissions;
mod restore;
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
        .merge(changes::routes())
        .merge(packages::routes())
        .merge(masters::routes())
        .merge(events::routes())
        .merge(stacks::routes())
        .merge(rules::routes())
        .merge(actions::routes())
        .merge(webhooks::routes())
        .merge(accounts::routes())
        .merge(permissions::routes())
        .merge(audit::routes())
        .merge(restore::routes())
        .merge(sso::routes())
}
