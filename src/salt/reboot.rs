//! Calls that reboot their hosts.

use std::time::Duration;

use super::invocation::Invocation;
use crate::model::{Call, rollout::Period};

const FUNCTION: &str = "system.reboot";
const BOOT_WITHIN: Duration = Duration::from_secs(15 * 60);
const LONGEST_DELAY_MINUTES: u64 = 7 * 24 * 60;

pub fn is_in(call: &Call) -> bool {
    call.fun.names().iter().any(|fun| fun == FUNCTION)
}

/// How long a rollout waits for each host to come back, if it has no check. A reboot function returns before its host
/// goes down.
pub fn wait_of(call: &Call) -> Option<Period> {
    let options = &call.options;
    let rollout = &call.options.rollout;
    let has_batch = options.batch.is_some() || !rollout.waves.is_empty();
    let has_turns = rollout.has_steps() || rollout.one_per.is_some() || !rollout.order.is_empty();
    if !is_in(call) || rollout.check.is_some() || !(has_batch || has_turns || !rollout.rules.is_empty()) {
        return None;
    }
    let invocations = Invocation::all_of(call).unwrap_or_default();
    let delays = invocations.iter().filter(|own| own.fun == FUNCTION).flat_map(|own| own.values_of("at_time", Some(0)));
    let minutes = delays.filter_map(|delay| delay.as_u64().or_else(|| delay.as_str()?.parse().ok())).max();
    Some(Period(BOOT_WITHIN + Duration::from_secs(60 * minutes.unwrap_or(0).min(LONGEST_DELAY_MINUTES))))
}
