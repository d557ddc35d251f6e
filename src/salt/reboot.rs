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

/// How long a batch waits for each host to come back, if it has no check. A reboot function returns before its host
/// goes down.
pub fn wait_of(call: &Call) -> Option<Period> {
    let options = &call.options;
    let rollout = &call.options.rollout;
    if !is_in(call) || rollout.check.is_some() || (options.batch.is_none() && rollout.waves.is_empty()) {
        return None;
    }
    let invocations = Invocation::all_of(call).unwrap_or_default();
    let delays = invocations.iter().filter(|own| own.fun == FUNCTION).flat_map(|own| own.values_of("at_time", Some(0)));
    let minutes = delays.filter_map(|delay| delay.as_u64().or_else(|| delay.as_str()?.parse().ok())).max();
    Some(Period(BOOT_WITHIN + Duration::from_secs(60 * minutes.unwrap_or(0).min(LONGEST_DELAY_MINUTES))))
}
