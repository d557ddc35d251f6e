//! The minions of a view as a table, for spreadsheets.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Body, response::Response};
use serde_json::{Value, json};

use super::csv::{download, written};
use crate::fleet::View;

const COLUMNS: [&str; 8] =
    ["id", "master", "accepted", "presence", "presence_since", "last_heard", "last_seen", "health"];
const ROWS_AT_ONCE: usize = 500;

pub fn reply(view: Arc<View>, grains: Arc<[String]>) -> Response {
    let chunks = async_stream::stream! {
        let heads = COLUMNS.into_iter().chain(grains.iter().map(String::as_str));
        let mut rows = vec![heads.map(Value::from).collect()];
        let mut after = None;
        loop {
            let page = view.page(after, ROWS_AT_ONCE, grains.clone(), false).await;
            for mut minion in page.items {
                let known = minion.grains.take().unwrap_or_default();
                let mut fields = json!(minion);
                let values = grains.iter().map(|name| known.get(name).map(|value| value.parse()).unwrap_or_default());
                rows.push(COLUMNS.map(|name| fields[name].take()).into_iter().chain(values).collect());
            }
            yield Ok::<_, Infallible>(written(std::mem::take(&mut rows)));
            after = page.next;
            if after.is_none() {
                return;
            }
        }
    };
    download("minions", Body::from_stream(chunks))
}
