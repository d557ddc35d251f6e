//! The routes of salt-api's `rest_cherrypy`, over the same jobs, ACL and store as the native ones.

pub mod body;
mod calls;
mod errors;
mod events;
mod history;
mod keys;
pub mod lowstate;
mod outcome;
mod paths;
mod reply;
mod run;
mod session;
pub mod settings;
mod site;

use utoipa_axum::router::OpenApiRouter;

pub use self::{errors::restate_problem, paths::relocate};
use crate::http::state::Api;

pub fn routes() -> OpenApiRouter<Api> {
    session::routes()
        .merge(calls::routes())
        .merge(history::routes())
        .merge(keys::routes())
        .merge(events::routes())
        .merge(site::routes())
}
