//! The native API.

mod calls;
mod document;
mod events;
mod fields;
mod jobs;
mod minions;
mod session;
mod stacks;

use utoipa_axum::router::OpenApiRouter;

use super::Api;

pub fn routes() -> OpenApiRouter<Api> {
    session::routes()
        .merge(calls::routes())
        .merge(jobs::routes())
        .merge(minions::routes())
        .merge(events::routes())
        .merge(stacks::routes())
}
