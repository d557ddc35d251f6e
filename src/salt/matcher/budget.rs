//! What one target may cost. Its size is counted while it is read, before anything is compiled. Its time is counted
//! while it is matched, on threads that serve no requests.

use std::{sync::Arc, time::Duration};

use super::{Matcher, TargetError, invalid};
use crate::{
    model::{Map, Target},
    tasks::Offload,
};

/// The size of a whole target. One character of a glob is the unit.
pub const MAX_SIZE: usize = 1 << 20;
pub const NAME_IN_LIST: usize = 4;
/// The longest glob, regular expression or path that is read.
pub const MAX_PATTERN_BYTES: usize = 16 << 10;

/// The time to match one target against all minions.
pub const MAX_TIME: Duration = Duration::from_secs(5);
const QUICK_TIME: Duration = Duration::from_millis(100);

/// What is left of [`MAX_SIZE`].
pub struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(MAX_SIZE)
    }

    pub fn spend(&mut self, size: usize) -> Result<(), TargetError> {
        let Some(left) = self.0.checked_sub(size) else {
            return invalid("the target is too large: use fewer terms, or smaller repeats in its regular expressions");
        };
        self.0 = left;
        Ok(())
    }
}

/// Compiles a target whose nodegroups are expanded, and runs `scan` with it, off the runtime.
///
/// A target that proves slow starts again in a queue of its own, so that quick ones never wait for it.
pub async fn evaluate<T: Send + 'static>(
    target: Target,
    scan: impl Fn(&Matcher) -> T + Send + Sync + 'static,
) -> Result<T, TargetError> {
    static QUICK: Offload = Offload::new(8);
    static SLOW: Offload = Offload::new(1);
    let attempt = Arc::new(move |time| {
        let matcher = Matcher { time_left: parking_lot::Mutex::new(time), ..Matcher::new(&target, &Map::new())? };
        Ok(Some(scan(&matcher)).filter(|_| !matcher.is_out_of_time()))
    });
    for (threads, time) in [(&QUICK, QUICK_TIME), (&SLOW, MAX_TIME)] {
        let attempt = attempt.clone();
        if let Some(found) = threads.run(move || attempt(time)).await? {
            return Ok(found);
        }
    }
    invalid(format!("the target takes more than {} seconds to match", MAX_TIME.as_secs()))
}
