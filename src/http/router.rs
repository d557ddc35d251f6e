//! Puts all routes together, behind the edge and the gate.

use std::sync::LazyLock;

use axum::{
    Router,
    http::header,
    middleware::{from_fn_with_state, map_response},
    response::{IntoResponse, Response},
};
use tower::ServiceExt;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    compat, edge,
    gate::{self, Side},
    openapi, operations,
    problem::Problem,
    reference,
    state::{Api, Services},
    ui, v1,
};

fn native_routes() -> OpenApiRouter<Api> {
    v1::routes()
        .merge(operations::routes())
        .routes(routes!(specification))
        .merge(reference::routes())
        .merge(ui::routes())
}

/// Every route of the API, with its description.
fn all_routes() -> OpenApiRouter<Api> {
    native_routes().merge(compat::routes())
}

/// A request that matches no native route is tried on salt-api's, whose paths depend on the master's settings.
pub fn router(services: Services) -> Router {
    let api = Api::new(services);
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

fn document() -> serde_json::Value {
    openapi::document(all_routes().into_openapi())
}

pub fn openapi_yaml() -> &'static str {
    static YAML: LazyLock<String> = LazyLock::new(|| serde_saphyr::to_string(&document()).unwrap_or_default());
    &YAML
}

/// This document
#[utoipa::path(get, path = "/openapi.yaml", tag = "operations",
    responses((status = 200, description = "OpenAPI 3.1.", body = Object, content_type = "application/yaml", example = json!({"openapi": "3.1.0"}))))]
async fn specification() -> Response {
    ([(header::CONTENT_TYPE, "application/yaml")], openapi_yaml()).into_response()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    /// The test of the gate walks the document, so a route that is not in it would escape that test.
    #[test]
    fn the_document_has_every_route_of_the_router() {
        // axum lists its routes only in its debug output.
        let router = format!("{:?}", axum::Router::from(all_routes()));
        let routed =
            router.split('"').skip(1).step_by(2).filter(|text| text.starts_with('/') && !text.contains("__private__"));
        let routed: BTreeSet<_> = routed.map(|path| path.replace("{*", "{")).collect();
        assert_eq!(routed, document()["paths"].as_object().unwrap().keys().cloned().collect());
    }

    #[test]
    fn every_operation_has_an_example_and_its_errors() {
        let document = document();
        let has_example = |media: &Value| {
            let schema = media["schema"]["$ref"].as_str().and_then(|name| document.pointer(&name[1..]));
            [Some(media), schema].into_iter().flatten().any(|at| at.get("example").or(at.get("examples")).is_some())
        };
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let responses = operation["responses"].as_object().unwrap();
                let successes =
                    responses.iter().filter(|(status, _)| status.starts_with('2')).map(|(_, response)| response);
                for contents in
                    successes.chain(operation.get("requestBody")).filter_map(|part| part["content"].as_object())
                {
                    assert!(contents.values().any(has_example), "{method} {path} has a body with no example");
                }
                assert!(operation["summary"].is_string() && responses.contains_key("503"), "{method} {path}");
            }
        }
    }
}
