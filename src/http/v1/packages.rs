//! The packages that minions have.

use axum::{Json, extract::State};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        fleet::{PackagePage, PackagesQuery},
        page::Page,
    },
    fleet::{Filter, PackageCount, PackageFilter, PackageListing},
    http::{extract::Query, problem::Problem, state::Api},
    identity::Principal,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_packages))
}

/// Count minions by package and version
///
/// No minion is asked, so those that are down count too. It takes the right to run `pkg.list_pkgs` on them.
#[utoipa::path(get, path = "/v1/packages", tag = "minions", params(PackagesQuery), responses(
    (status = 200, description = "By name, and from the lowest version.", body = PackagePage, example = json!({
        "items": [{"name": "openssl", "version": "3.0.11-1~deb12u2", "count": 1, "minions": ["web1"]}], "next": null,
        "unknown": 0, "oldest_list": "2026-12-25T04:08:56.204800Z", "higher_epoch": 0}))))]
async fn list_packages(
    State(api): State<Api>,
    viewer: Principal,
    Query(mut query): Query<PackagesQuery>,
) -> Result<Json<PackagePage>, Problem> {
    // Without `package`, the bound is this list's own.
    let below = if query.package.is_none() { query.below.take() } else { query.below.clone() };
    let packages = PackageFilter::new(query.name.as_deref().or(query.package.as_deref()).unwrap_or("*"), below);
    let after = query.cursor.as_deref().map(serde_json::from_str).transpose();
    let after = after.map_err(|_| Problem::invalid("cursor: give the `next` of the page before"))?;
    let view = api.fleet.view_of_packages(&viewer, Filter::try_from(&query).map_err(Problem::invalid)?).await?;
    let PackageListing { items, has_more, unknown, oldest_list, higher_epoch } =
        view.packages(packages.map_err(Problem::invalid)?, after, query.limit.get()).await;
    let cursor = |last: &PackageCount| serde_json::json!([last.name, last.version]).to_string();
    let next = items.last().filter(|_| has_more).map(cursor);
    Ok(Json(PackagePage { page: Page { items, next }, unknown, oldest_list, higher_epoch }))
}
