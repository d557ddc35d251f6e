//! The runner and wheel requests that are under way. Each may turn out to own a job whose events have come already.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Claims {
    requests: Mutex<Requests>,
    /// A job has become known, or may no longer become so: held events are worth another look.
    pub(super) changed: Notify,
}

/// Requests are numbered from 1.
#[derive(Default)]
struct Requests {
    last: u64,
    unanswered: BTreeSet<u64>,
}

impl Claims {
    /// Until the result is dropped, the events of runner and wheel jobs that nobody knows are held.
    pub fn open_request(&self) -> impl Drop {
        let Requests { last, unanswered } = &mut *self.requests.lock();
        *last += 1;
        unanswered.insert(*last);
        scopeguard::guard(*last, |number| {
            self.requests.lock().unanswered.remove(&number);
            self.changed.notify_one();
        })
    }

    pub(super) fn last_request(&self) -> u64 {
        self.requests.lock().last
    }

    pub(super) fn has_unanswered_up_to(&self, number: u64) -> bool {
        self.requests.lock().unanswered.first().is_some_and(|oldest| *oldest <= number)
    }
}
