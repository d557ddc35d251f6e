//! The minions of a view as a table, for spreadsheets.

use std::{collections::BTreeMap, sync::Arc};

use axum::response::Response;
use serde_json::{Value, json};

use super::csv::{Table, download};
use crate::{fleet::View, returner::PageSize};

const COLUMNS: [&str; 8] =
    ["id", "master", "accepted", "presence", "presence_since", "last_heard", "last_seen", "health"];

/// `has_packages` adds the column of the versions that pass the view's filter.
pub fn reply(view: Arc<View>, grains: Arc<[String]>, has_packages: bool) -> Response {
    let chunks = async_stream::stream! {
        let own = Vec::from_iter(COLUMNS.into_iter().chain(["packages", "packages_listed_at"].into_iter().filter(|_| has_packages)));
        let mut table = Table::new(own.iter().copied().chain(grains.iter().map(String::as_str)));
        let mut size = PageSize::default();
        let mut after = None;
        loop {
            let page = view.page(after, size.get(), grains.clone(), false).await;
            let values = page.items.iter().filter_map(|minion| minion.grains.as_ref()).flat_map(BTreeMap::values);
            size.fit(page.items.len(), values.map(|value| value.text().len()).sum());
            for mut minion in page.items {
                let known = minion.grains.take().into_iter().flatten();
                let known = BTreeMap::from_iter(known.map(|(name, value)| (name, value.parse())));
                let fields = json!(minion);
                let values = grains.iter().map(|name| known.get(name).unwrap_or(&Value::Null));
                let row = Vec::from_iter(own.iter().map(|name| &fields[name]).chain(values));
                if let Some(chunk) = table.add(row).await {
                    yield Ok(chunk);
                }
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        yield Ok(table.finish());
    };
    download("minions", chunks)
}
