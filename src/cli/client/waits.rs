//! Says why minions wait, while a command follows a rollout. No event tells of that, so it asks.

use std::{
    collections::HashMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use indicatif::ProgressBar;
use reqwest::Method;

use super::{
    connection::Connection,
    outline::outline_request,
    output::{printable, some_names},
};
use crate::{
    api::{
        jobs::JobOutline,
        results::{NamedResult, ResultDocument},
    },
    cli::Failure,
    model::{Jid, rollout::Phase},
};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the last look took, so that following a large rollout costs the gateway little.
const PAUSE_FACTOR: u32 = 20;
/// Of one look. The rest is counted.
const MAX_LINES: usize = 10;

struct Wait {
    minion: String,
    reason: String,
}

/// Tells each minion's reason once, and again when it has changed.
pub async fn tell(gateway: &Connection, jid: &Jid, bar: &ProgressBar) -> Infallible {
    let mut told = HashMap::new();
    let mut pause = MIN_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        // The job's own stream meets the same failure, and reports it.
        let Ok(waits) = look(gateway, jid).await else { continue };
        pause = MIN_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        let mut news = IndexMap::<_, Vec<_>>::new();
        for Wait { minion, reason } in waits {
            if told.insert(minion.clone(), reason.clone()).as_ref() != Some(&reason) {
                news.entry(reason).or_default().push(minion);
            }
        }
        bar.suspend(|| {
            for (reason, minions) in news.iter().take(MAX_LINES) {
                note!("{}: {}", some_names(minions, minions.len()), printable(reason));
            }
            let others: usize = news.values().skip(MAX_LINES).map(Vec::len).sum();
            if others > 0 {
                note!("and {others} more, for other reasons: saltgate jobs {jid}");
            }
        });
    }
}

/// While a job rolls back, it is its rollback that may wait.
async fn look(gateway: &Connection, jid: &Jid) -> Result<Vec<Wait>, Failure> {
    let job: JobOutline = gateway.send(outline_request(gateway, jid.as_str())).await?;
    let (at_work, prefix) = match (job.summary.phase, job.rollbacks.last()) {
        (Some(Phase::RollingBack), Some(rollback)) => (rollback, "rolling back: "),
        (Some(Phase::Active | Phase::Paused), _) => (jid, ""),
        _ => return Ok(Vec::new()),
    };
    let query = [("status", "pending"), ("unchanged", "false"), ("limit", "1000")];
    let request = || gateway.request(Method::GET, &["jobs", at_work.as_str(), "results"]).query(&query);
    let wait = |NamedResult { minion, result, .. }| {
        let reason = result.reason.as_ref().filter(|_| is_held_up(&result))?;
        Some(Wait { minion, reason: format!("{prefix}{reason}") })
    };
    let mut waits = Vec::new();
    gateway.each_page(request, |page: Vec<NamedResult>| waits.extend(page.into_iter().filter_map(wait))).await?;
    Ok(waits)
}

/// Its check does not pass, or its turn has not begun. Any other reason only says what is running.
fn is_held_up(result: &ResultDocument) -> bool {
    result.turn.last_answer.is_some() || (result.retcode.is_none() && result.turn.steps.is_empty())
}
