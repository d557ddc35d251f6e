//! The routes. A handler extracts, calls one method, and shapes the reply: there is no job logic here.

mod body;
mod compat;
mod edge;
mod gate;
mod operations;
mod problem;
mod reference;
mod server;
mod shedder;
mod sse;
mod streamed;
mod tls;
mod ui;
mod unread_body;
mod v1;

use std::sync::Arc;

use axum::{
    Router,
    middleware::{from_fn_with_state, map_response},
};
use ipnet::IpNet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use utoipa_axum::router::OpenApiRouter;

#[cfg(any(fuzzing, test))]
pub use self::{
    body::{Format, Text, decode as decode_body},
    compat::{body as compat_body, lowstate},
};
pub use self::{
    compat::SaltApi,
    reference::openapi_yaml,
    server::Server,
    tls::{Tls, TlsFiles},
};
use self::{gate::Side, problem::Problem, shedder::Shedder, sse::Streams};
use crate::{
    actions::Actions,
    auth::{Auth, EnabledClients},
    db::Db,
    engine::Engine,
    fleet::Fleet,
    jobs::Jobs,
    returner::Spooled,
    stacks::Stacks,
    webhooks::Webhooks,
};

/// The HTTP settings, from saltgate's own and the master's.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub trusted_proxies: Vec<IpNet>,
    pub cors_origins: Vec<String>,
    pub max_body_size: usize,
    pub max_streams_per_user: usize,
    pub public_metrics: bool,
    pub enabled_clients: EnabledClients,
    pub salt_api: SaltApi,
}

/// The two steps of stopping.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    /// No new work is wanted: endless streams end, and `/readyz` fails.
    pub draining: CancellationToken,
    /// The drain has timed out: a caller who still waits gets the job so far.
    pub closing: CancellationToken,
}

/// What the routes work with.
pub struct Services {
    pub jobs: Jobs,
    pub fleet: Arc<Fleet>,
    pub stacks: Stacks,
    pub actions: Arc<Actions>,
    pub webhooks: Arc<Webhooks>,
    pub audit: Arc<crate::auth::audit::Trail>,
    pub auth: Auth,
    pub db: Db,
    pub store: Arc<Spooled>,
    pub engine: Arc<dyn Engine>,
    pub options: Options,
    pub shutdown: Shutdown,
}

/// The routes' shared state.
#[derive(Clone)]
struct Api(Arc<Shared>);

struct Shared {
    services: Services,
    streams: Streams,
    shedder: Shedder,
    readiness: operations::ReadinessCheck,
}

impl std::ops::Deref for Api {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0.services
    }
}

fn native_routes() -> OpenApiRouter<Api> {
    v1::routes().merge(operations::routes()).merge(reference::routes()).merge(ui::routes())
}

/// Every route of the API, with its description.
fn routes() -> OpenApiRouter<Api> {
    native_routes().merge(compat::routes())
}

/// A request that matches no native route is tried on salt-api's, whose paths depend on the master's settings.
pub fn router(services: Services) -> Router {
    let api = Api(Arc::new(Shared {
        shedder: Shedder::new(services.options.max_body_size),
        services,
        streams: Streams::default(),
        readiness: Default::default(),
    }));
    let salt_api = behind_gate(compat::routes(), &api, Side::SaltApi)
        .route_layer(map_response(compat::restate_problem))
        .fallback(async || Problem::not_found("there is no such route; /docs lists them"));
    let salt_api = behind_edge(salt_api, &api);
    behind_edge(behind_gate(native_routes(), &api, Side::Native), &api)
        .fallback_service(salt_api.map_request(move |request| compat::relocate(&api.options.salt_api, request)))
}

fn behind_gate(routes: OpenApiRouter<Api>, api: &Api, side: Side) -> Router<Api> {
    Router::from(routes)
        .method_not_allowed_fallback(async || Problem::method_not_allowed())
        .route_layer(from_fn_with_state((api.clone(), side), gate::gate))
}

fn behind_edge(router: Router<Api>, api: &Api) -> Router {
    let router = match edge::cors(&api.options) {
        Some(cors) => router.layer(cors),
        None => router,
    };
    router.layer(from_fn_with_state(api.clone(), edge::edge)).with_state(api.clone())
}
