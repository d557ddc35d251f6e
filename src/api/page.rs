//! Lists, and how to ask for one a page at a time.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::EventId;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page; `null` on the last.
    #[schema(required)]
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// A whole list as one page.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }

    /// Cuts what was fetched with [`Limit::to_fetch`] to a page. `cursor` gives the cursor that follows an item.
    pub fn cut<C: ToString>(mut items: Vec<T>, limit: Limit, cursor: impl FnOnce(&T) -> C) -> Self {
        let has_more = items.len() > limit.get();
        items.truncate(limit.get());
        let next = items.last().filter(|_| has_more).map(|last| cursor(last).to_string());
        Self { items, next }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

/// The JSON before a page's first item, for a page that is sent one item at a time.
pub const JSON_START: &str = r#"{"items":["#;

/// The JSON after its last item.
pub fn json_end(next: Option<&str>) -> String {
    format!(r#"],"next":{}}}"#, serde_json::json!(next))
}

/// A list that takes no cursor.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
}

/// The most items on a page: 100 unless it is given.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "i64")]
#[schema(value_type = u32, minimum = 1, maximum = 1000)]
pub struct Limit(usize);

impl Limit {
    pub const MAX: Self = Self(1000);
    const OUT_OF_RANGE: &str = "must be from 1 to 1000";

    /// `None` for a count that no page may have.
    pub fn new(count: usize) -> Option<Self> {
        (1..=Self::MAX.0).contains(&count).then_some(Self(count))
    }

    pub fn get(self) -> usize {
        self.0
    }

    /// One more than the page takes, which shows whether there is a next page.
    pub fn to_fetch(self) -> usize {
        self.0 + 1
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<i64> for Limit {
    type Error = &'static str;

    fn try_from(count: i64) -> Result<Self, Self::Error> {
        usize::try_from(count).ok().and_then(Self::new).ok_or(Self::OUT_OF_RANGE)
    }
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().ok().and_then(Self::new).ok_or(Self::OUT_OF_RANGE)
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<EventId>,
}
