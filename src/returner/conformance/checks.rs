//! What the tests of stores wait for and assert.

use std::time::Duration;

use crate::{
    model::{Job, Timestamp},
    returner::Returner,
};

pub(super) async fn clean_all(store: &dyn Returner, before: Timestamp) {
    while store.clean_old_jobs(before).await.unwrap() {}
}

#[track_caller]
pub(super) fn assert_same_job(found: Option<Job>, expected: Option<Job>) {
    let start = |job| format!("{job:?}").chars().take(4_000).collect::<String>();
    assert!(found == expected, "found {}\nexpected {}", start(&found), start(&expected));
}

/// Waits until `holds`, for as long as a loaded machine may need.
pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}
