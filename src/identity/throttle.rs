//! Limits how much of the master's workers and of the CPU wrong passwords can use.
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

use super::error::IdentityError;
use crate::model::User;

/// Allows `burst` failures at once, and after that one per `interval`.
#[derive(Clone, Copy)]
pub struct Rate {
    burst: u32,
    interval: Duration,
}

const fn allow(burst: u32, interval_millis: u64) -> Rate {
    Rate { burst, interval: Duration::from_millis(interval_millis) }
}

pub struct Limits {
    user_at_address: Rate,
    user: Rate,
    address: Rate,
    all: Rate,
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
const BUSY: IdentityError = IdentityError::Throttled { retry_after: Duration::from_secs(1) };
const MAX_KNOWN_LOGINS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    UserAtAddress(u64, IpAddr),
    User(u64),
    Address(IpAddr),
    All,
}

#[derive(Clone)]
pub struct Throttle {
    shared: Arc<Shared>,
}

struct Shared {
    limits: Limits,
    permits: Arc<Semaphore>,
    hasher: RandomState,
    counters: Mutex<Counters>,
}

#[derive(Default)]
struct Counters {
    /// When each subject's failures will all have expired. The limit on all failures bounds its size.
    clear_at: HashMap<Subject, Instant>,
    /// Users who have logged in from an address, and when. Failures of others, or from elsewhere, do not lock them out.
    known_logins: HashMap<u64, Instant>,
    waiting: HashMap<IpAddr, usize>,
    all_waiting: usize,
}

/// One check of a password or token, from its place in the queue to its end.
pub struct Attempt {
    shared: Arc<Shared>,
    address: IpAddr,
    user: Option<UserHashes>,
    _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
struct UserHashes {
    /// Of the name in lower case, since a directory may ignore case.
    user: u64,
    /// Of the exact name, with the address.
    exact: u64,
}

impl Throttle {
    pub fn new(limits: Limits, at_a_time: usize) -> Self {
        let permits = Arc::new(Semaphore::new(at_a_time));
        Self { shared: Arc::new(Shared { limits, permits, hasher: RandomState::new(), counters: Mutex::default() }) }
    }

    /// Waits for a permit to check a credential.
    pub async fn admit(&self, user: Option<&User>, from: IpAddr) -> Result<Attempt, IdentityError> {
        let hasher = &self.shared.hasher;
        let address = network(from);
        let user = user.map(|user| UserHashes {
            user: hasher.hash_one((&user.eauth, user.name.trim().to_lowercase())),
            exact: hasher.hash_one((user, address)),
        });
        let mut attempt = Attempt { shared: self.shared.clone(), address, user, _permit: None };
        attempt.join_queue()?;
        attempt.check()?;
        let turn = tokio::time::timeout(MAX_WAIT, self.shared.permits.clone().acquire_owned()).await;
        attempt._permit = Some(turn.ok().and_then(Result::ok).ok_or(BUSY)?);
        attempt.check()?;
        Ok(attempt)
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.shared.counters.lock().clear_at.retain(|_, clear_at| *clear_at > now);
    }
}

impl Attempt {
    /// Counts it as waiting even where the queue is full, as dropping it undoes that.
    fn join_queue(&self) -> Result<(), IdentityError> {
        let counters = &mut *self.shared.counters.lock();
        let here = counters.waiting.entry(self.address).or_default();
        *here += 1;
        counters.all_waiting += 1;
        if *here > MAX_WAITING_PER_ADDRESS || counters.all_waiting > MAX_WAITING { Err(BUSY) } else { Ok(()) }
    }

    /// The limits that apply, the narrowest first.
    fn limits(&self, counters: &Counters) -> Vec<(Subject, Rate)> {
        let limits = &self.shared.limits;
        let mut all = vec![(Subject::Address(self.address), limits.address), (Subject::All, limits.all)];
        if let Some(UserHashes { user, exact }) = self.user {
            let own = (Subject::UserAtAddress(user, self.address), limits.user_at_address);
            if counters.known_logins.contains_key(&exact) {
                return vec![own];
            }
            all.extend([own, (Subject::User(user), limits.user)]);
        }
        all
    }

    fn check(&self) -> Result<(), IdentityError> {
        let now = Instant::now();
        let counters = self.shared.counters.lock();
        let wait = |(subject, rate): (Subject, Rate)| {
            let debt = counters.clear_at.get(&subject)?.saturating_duration_since(now);
            debt.checked_sub(rate.interval * (rate.burst - 1)).filter(|wait| !wait.is_zero())
        };
        match self.limits(&counters).into_iter().filter_map(wait).max() {
            Some(wait) => {
                Err(IdentityError::Throttled { retry_after: Duration::from_secs_f64(wait.as_secs_f64().ceil()) })
            }
            None => Ok(()),
        }
    }

    pub fn failed(self) {
        let now = Instant::now();
        let mut counters = self.shared.counters.lock();
        for (subject, rate) in self.limits(&counters) {
            let clear_at = counters.clear_at.entry(subject).or_insert(now);
            *clear_at = now.max(*clear_at) + rate.interval;
        }
    }

    /// A success resets no counter, or a script that logs in all day would let others at its address guess freely.
    pub fn succeeded(self) {
        let Some(UserHashes { exact, .. }) = self.user else { return };
        let known_logins = &mut self.shared.counters.lock().known_logins;
        known_logins.insert(exact, Instant::now());
        if known_logins.len() > MAX_KNOWN_LOGINS {
            let oldest = known_logins.iter().min_by_key(|(_, at)| **at).map(|(pair, _)| *pair);
            known_logins.retain(|pair, _| Some(*pair) != oldest);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut counters = self.shared.counters.lock();
        counters.all_waiting -= 1;
        if let Some(others @ 1..) = counters.waiting.remove(&self.address).map(|here| here - 1) {
            counters.waiting.insert(self.address, others);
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
        let Err(IdentityError::Throttled { retry_after }) = refused else { panic!("not throttled") };
        tokio::time::sleep(retry_after).await;
        assert!(try_login(&throttle, "ann", "192.0.2.1", true).await);
        assert_eq!(throttle.shared.counters.lock().all_waiting, 0);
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
            assert!(throttle.shared.counters.lock().clear_at.is_empty());
        }
    }
}
