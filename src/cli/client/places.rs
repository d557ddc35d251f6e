//! Says who holds the places of the rules, and who waits.

use super::output::{printable, to_the_second};
use crate::{
    model::Jid,
    rollouts::{HoldReport, PlacesReport, PoolReport, Unavailable, UnavailableState},
};

/// Each is one line, to a terminal and to any reader of YAML. There is none if nothing is held.
pub fn lines(places: &PlacesReport) -> Vec<String> {
    let mut lines = Vec::from_iter(places.pools.iter().flat_map(pool_lines));
    lines.extend(places.held.iter().map(hold_line));
    if !places.drained.is_empty() {
        lines.push("drained minions:".into());
        lines.extend(places.drained.iter().map(minion_line));
    }
    lines.iter().map(|line| one_line(line)).collect()
}

fn pool_lines(pool: &PoolReport) -> Vec<String> {
    let value = pool.pool.as_ref().map(|value| format!(", pool {value}")).unwrap_or_default();
    let head = format!("rule {}{value}: {} of {} may be unavailable", pool.rule, pool.max_unavailable, pool.size);
    let waiting = pool
        .waiting
        .iter()
        .map(|own| format!("  {} has waited since {}", job(&own.jid, own.user.as_deref()), to_the_second(own.since)));
    [head].into_iter().chain(pool.unavailable.iter().map(minion_line)).chain(waiting).collect()
}

fn minion_line(own: &Unavailable) -> String {
    let state = match own.state {
        UnavailableState::AtWork => "is at work",
        UnavailableState::Drained => "was left drained",
        UnavailableState::Down => "is down",
        UnavailableState::Silent => "has not answered",
        UnavailableState::Unknown => "may be down, since its master cannot be asked",
    };
    let in_job = own.jid.as_ref().map(|jid| format!(" in {}", job(jid, own.user.as_deref()))).unwrap_or_default();
    format!("  {} on {} {state}{in_job}", own.minion.as_deref().unwrap_or("another minion"), own.master)
}

fn hold_line(hold: &HoldReport) -> String {
    let named = hold.minions.join(", ");
    let minions = match (hold.minions.len(), hold.count.saturating_sub(hold.minions.len())) {
        (_, 0) => named,
        (0, 1) => "1 minion".into(),
        (0, count) => format!("{count} minions"),
        (_, more) => format!("{named} and {more} more"),
    };
    format!("rule {}: {} holds {minions}", hold.rule, job(&hold.jid, hold.user.as_deref()))
}

fn job(jid: &Jid, user: Option<&str>) -> String {
    format!("job {jid}{}", user.map(|user| format!(" of {user}")).unwrap_or_default())
}

/// YAML 1.1 also ends a comment at Unicode's separators, and takes none of the other three within a document.
fn one_line(text: &str) -> String {
    const NOT_IN_A_COMMENT: [char; 5] = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];
    let escape = |c: char| if NOT_IN_A_COMMENT.contains(&c) { c.escape_default().to_string() } else { c.to_string() };
    printable(text).chars().map(escape).collect()
}
