//! Keeps wrong passwords from costing more than a sliver of the master's workers or of the processor.
//!
//! Only failures are counted. Few checks run at a time, and each looks at the counts again when its turn comes, so a
//! burst of right passwords all get through while a burst of wrong ones is cut off after the first few.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::AuthError;
use crate::model::User;

/// So many failures at once, and after those one in each `interval`.
#[derive(Clone, Copy)]
pub struct Allowance {
    burst: u32,
    interval: Duration,
}

const fn allow(burst: u32, interval_millis: u64) -> Allowance {
    Allowance { burst, interval: Duration::from_millis(interval_millis) }
}

pub struct Limits {
    user_at_address: Allowance,
    user: Allowance,
    address: Allowance,
    all: Allowance,
}

impl Limits {
    pub const LOCAL: Self = Self {
        user_at_address: allow(5, 12_000),
        user: allow(20, 6_000),
        address: allow(20, 6_000),
        all: allow(200, 200),
    };
    /// A wrong password holds one of the master's workers for a second.
    pub const MASTER: Self = Self { all: allow(40, 3_000), ..Self::LOCAL };
    /// A Salt token cannot be guessed, and the master refuses one at once.
    pub const SALT_TOKEN: Self = Self { address: allow(100, 200), all: allow(500, 20), ..Self::LOCAL };
}

const MAX_WAITING: usize = 2048;
const MAX_WAITING_PER_ADDRESS: usize = 256;
const MAX_WAIT: Duration = Duration::from_secs(30);
const BUSY: AuthError = AuthError::Throttled { retry_after: Duration::from_secs(1) };
const MAX_FAMILIAR: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    UserAtAddress(u64, IpAddr),
    User(u64),
    Address(IpAddr),
    All,
}

#[derive(Clone)]
pub struct Throttle(Arc<Shared>);

struct Shared {
    limits: Limits,
    turns: Arc<Semaphore>,
    hasher: RandomState,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// When each subject's failures will all be forgiven. The limit on all failures bounds its size.
    clear_at: HashMap<Subject, Instant>,
    /// Users who have logged in from an address, and when. Failures of others, or from elsewhere, do not lock them out.
    familiar: HashMap<u64, Instant>,
    waiting: HashMap<IpAddr, usize>,
    all_waiting: usize,
}

/// One check of a password or token, from its place in the queue to its end.
pub struct Attempt {
    shared: Arc<Shared>,
    address: IpAddr,
    /// A hash of the user in lower case, since a directory may ignore case; and one of the very user and address.
    user: Option<(u64, u64)>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Throttle {
    pub fn new(limits: Limits, at_a_time: usize) -> Self {
        let turns = Arc::new(Semaphore::new(at_a_time));
        Self(Arc::new(Shared { limits, turns, hasher: RandomState::new(), ledger: Mutex::default() }))
    }

    /// Waits for a turn to check a credential.
    pub async fn admit(&self, user: Option<&User>, from: IpAddr) -> Result<Attempt, AuthError> {
        let (hasher, address) = (&self.0.hasher, network(from));
        let user = user.map(|user| {
            (hasher.hash_one((&user.eauth, user.name.trim().to_lowercase())), hasher.hash_one((user, address)))
        });
        let mut attempt = Attempt { shared: self.0.clone(), address, user, _turn: None };
        attempt.join_queue()?;
        attempt.check()?;
        let turn = tokio::time::timeout(MAX_WAIT, self.0.turns.clone().acquire_owned()).await;
        attempt._turn = Some(turn.ok().and_then(Result::ok).ok_or(BUSY)?);
        attempt.check()?;
        Ok(attempt)
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.ledger.lock().clear_at.retain(|_, clear_at| *clear_at > now);
    }
}

impl Attempt {
    /// Counts it as waiting even where the queue is full, as dropping it undoes that.
    fn join_queue(&self) -> Result<(), AuthError> {
        let ledger = &mut *self.shared.ledger.lock();
        let here = ledger.waiting.entry(self.address).or_default();
        *here += 1;
        ledger.all_waiting += 1;
        if *here > MAX_WAITING_PER_ADDRESS || ledger.all_waiting > MAX_WAITING { Err(BUSY) } else { Ok(()) }
    }

    /// The limits that apply, the narrowest first.
    fn limits(&self, ledger: &Ledger) -> Vec<(Subject, Allowance)> {
        let limits = &self.shared.limits;
        let mut all = vec![(Subject::Address(self.address), limits.address), (Subject::All, limits.all)];
        if let Some((user, exact)) = self.user {
            let own = (Subject::UserAtAddress(user, self.address), limits.user_at_address);
            if ledger.familiar.contains_key(&exact) {
                return vec![own];
            }
            all.extend([own, (Subject::User(user), limits.user)]);
        }
        all
    }

    fn check(&self) -> Result<(), AuthError> {
        let (now, ledger) = (Instant::now(), self.shared.ledger.lock());
        let wait = |(subject, allowance): (Subject, Allowance)| {
            let debt = ledger.clear_at.get(&subject)?.saturating_duration_since(now);
            debt.checked_sub(allowance.interval * (allowance.burst - 1)).filter(|wait| !wait.is_zero())
        };
        match self.limits(&ledger).into_iter().filter_map(wait).max() {
            Some(wait) => Err(AuthError::Throttled { retry_after: Duration::from_secs_f64(wait.as_secs_f64().ceil()) }),
            None => Ok(()),
        }
    }

    pub fn failed(self) {
        let (now, mut ledger) = (Instant::now(), self.shared.ledger.lock());
        for (subject, allowance) in self.limits(&ledger) {
            let clear_at = ledger.clear_at.entry(subject).or_insert(now);
            *clear_at = now.max(*clear_at) + allowance.interval;
        }
    }

    /// It forgives no failure: a robot that logs in all day would otherwise shelter whoever guesses beside it.
    pub fn succeeded(self) {
        let Some((_, exact)) = self.user else { return };
        let familiar = &mut self.shared.ledger.lock().familiar;
        familiar.insert(exact, Instant::now());
        if familiar.len() > MAX_FAMILIAR {
            let oldest = familiar.iter().min_by_key(|(_, at)| **at).map(|(pair, _)| *pair);
            familiar.retain(|pair, _| Some(*pair) != oldest);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut ledger = self.shared.ledger.lock();
        ledger.all_waiting -= 1;
        if let Some(others @ 1..) = ledger.waiting.remove(&self.address).map(|here| here - 1) {
            ledger.waiting.insert(self.address, others);
        }
    }
}

/// An IPv6 host has a whole /64 to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the password was checked at all.
    async fn try_login(throttle: &Throttle, name: &str, from: &str, right: bool) -> bool {
        let Ok(attempt) = throttle.admit(Some(&User::new("pam", name)), from.parse().unwrap()).await else {
            return false;
        };
        tokio::time::sleep(Duration::from_millis(1)).await;
        if right {
            attempt.succeeded()
        } else {
            attempt.failed()
        }
        true
    }

    async fn checked(attempts: impl Iterator<Item = impl Future<Output = bool>>) -> usize {
        futures_util::future::join_all(attempts).await.into_iter().filter(|checked| *checked).count()
    }

    #[tokio::test(start_paused = true)]
    async fn of_a_burst_every_right_password_is_checked_and_few_wrong_ones() {
        let throttle = Throttle::new(Limits::MASTER, 1);
        assert_eq!(checked((0..200).map(|_| try_login(&throttle, "ann", "192.0.2.1", true))).await, 200);
        assert_eq!(checked((0..200).map(|_| try_login(&throttle, "ann", "192.0.2.1", false))).await, 5);
        assert!(!try_login(&throttle, "ANN", "192.0.2.1", true).await);
        assert!(try_login(&throttle, "bob", "192.0.2.1", true).await);
        assert!(try_login(&throttle, "ann", "192.0.2.2", true).await);

        let refused = throttle.admit(Some(&User::new("pam", "ann")), "192.0.2.1".parse().unwrap()).await;
        let Err(AuthError::Throttled { retry_after }) = refused else { panic!("not throttled") };
        tokio::time::sleep(retry_after).await;
        assert!(try_login(&throttle, "ann", "192.0.2.1", true).await);
        assert_eq!(throttle.0.ledger.lock().all_waiting, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn new_names_and_addresses_do_not_get_round_it_nor_lock_out_a_familiar_user() {
        let names: Vec<_> = (0..200).map(|n| format!("user{n}")).collect();
        let one_network: Vec<_> = (0..200).map(|n| format!("2001:db8::{n}")).collect();
        let apart: Vec<_> = (0..200).map(|n| format!("198.51.100.{n}")).collect();
        let ann = vec!["ann".to_owned(); 200];
        for (names, addresses, expected) in [(&names, &one_network, 20), (&ann, &apart, 20), (&names, &apart, 40)] {
            let throttle = Throttle::new(Limits::MASTER, 1);
            assert!(try_login(&throttle, "ann", "2001:db8::ffff", true).await);
            let wrong = names.iter().zip(addresses).map(|(name, from)| try_login(&throttle, name, from, false));
            assert_eq!(checked(wrong).await, expected);
            assert!(try_login(&throttle, "ann", "2001:db8::ffff", true).await);

            tokio::time::sleep(Duration::from_secs(121)).await;
            throttle.sweep();
            assert!(throttle.0.ledger.lock().clear_at.is_empty());
        }
    }
}
