//! `/readyz` is public, so all who ask at one time share one check.

use std::collections::BTreeMap;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;
use serde::Serialize;

use super::problem::Problem;

#[derive(Clone, Serialize, utoipa::ToSchema)]
pub struct Health {
    #[schema(value_type = String, example = "ok")]
    pub status: &'static str,
    /// The parts that were tried.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>, required = false)]
    pub parts: BTreeMap<&'static str, &'static str>,
}

type Check = BoxFuture<'static, Result<Health, Problem>>;

#[derive(Default)]
pub struct ReadinessCheck {
    latest: Mutex<Option<WeakShared<Check>>>,
}

impl ReadinessCheck {
    /// The check that is under way, or else a new one from `start`.
    pub fn join_or_start(&self, start: impl FnOnce() -> Check) -> Shared<Check> {
        let mut latest = self.latest.lock();
        let under_way = latest.as_ref().and_then(WeakShared::upgrade).filter(|check| check.peek().is_none());
        let check = under_way.unwrap_or_else(|| start().shared());
        *latest = check.downgrade();
        check
    }
}
