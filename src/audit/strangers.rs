//! Keeps refusals of callers who are not logged in from filling the audit trail. Past an allowance they are only
//! counted.

use std::time::{Duration, Instant};

const BURST: u32 = 200;
const ONE_MORE_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Strangers {
    /// For those who gave a name, and for the others: when the allowance is whole again.
    whole_at: [Option<Instant>; 2],
    pub uncounted: u64,
}

impl Strangers {
    /// Whether this refusal gets a record of its own.
    pub fn admit(&mut self, has_name: bool, now: Instant) -> bool {
        let whole_at = self.whole_at[usize::from(has_name)].get_or_insert(now);
        let is_admitted = whole_at.saturating_duration_since(now) < ONE_MORE_EVERY * BURST;
        if is_admitted {
            *whole_at = now.max(*whole_at) + ONE_MORE_EVERY;
        } else {
            self.uncounted += 1;
        }
        is_admitted
    }
}

#[test]
fn a_flood_gets_one_record_a_minute_and_leaves_the_other_kind_its_own() {
    let mut strangers = Strangers::default();
    let start = Instant::now();
    let admitted =
        (0..36_000).filter(|tenth| strangers.admit(false, start + Duration::from_millis(100) * *tenth)).count();
    assert_eq!((admitted, strangers.uncounted), (260, 36_000 - 260));
    assert!(strangers.admit(true, start + Duration::from_secs(3600)));
}
