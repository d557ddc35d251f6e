use std::{fmt::Display, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The pauses between tries, which never run out. A caller may set its own limits.
pub fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).without_max_times()
}

/// Tries until it works. The first failure is logged, as "cannot `what`".
pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(what: &str, mut attempt: impl FnMut() -> F) -> T {
    let mut pauses = backoff().build();
    let mut has_warned = false;
    loop {
        match attempt().await {
            Ok(outcome) => return outcome,
            Err(error) if !has_warned => tracing::warn!(%error, "cannot {what}; trying again"),
            Err(_) => {}
        }
        has_warned = true;
        tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}
