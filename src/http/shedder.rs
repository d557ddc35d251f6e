//! Sheds load, so that memory stays flat and no one client takes what the others need.
//!
//! Users and strangers have separate pools, of requests and of bytes of their bodies. Anyone may use the first half of
//! a pool. The second half is kept for clients that hold no more than a small share.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use parking_lot::Mutex;

use super::problem::Problem;
use crate::model::User;

/// The largest body of a request without a token.
pub const MAX_ANONYMOUS_BODY: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Client {
    User(User),
    /// Whoever has shown no token.
    Address(IpAddr),
}

impl Client {
    /// All addresses of an IPv6 /64 count as one client, since one host can use any of them.
    pub fn at(address: IpAddr) -> Self {
        Self::Address(match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

pub struct Shedder {
    users: Arc<Pools>,
    strangers: Arc<Pools>,
}

struct Pools {
    /// The requests that have no reply yet. An open stream has had its reply.
    requests: Mutex<Pool>,
    bytes: Mutex<Pool>,
    max_body_size: usize,
}

struct Pool {
    capacity: usize,
    share: usize,
    used: usize,
    held: HashMap<Client, usize>,
}

/// What one request holds until it has its reply.
pub struct RequestPermit {
    pools: Arc<Pools>,
    client: Client,
    bytes: Mutex<usize>,
}

impl Shedder {
    pub fn new(max_body_size: usize) -> Self {
        let pools = |requests, bytes, max_body_size| {
            Arc::new(Pools {
                requests: Mutex::new(requests),
                bytes: Pool::new(bytes, max_body_size).into(),
                max_body_size,
            })
        };
        Self {
            users: pools(Pool::new(16_384, 512), max_body_size.saturating_mul(2).max(256 << 20), max_body_size),
            strangers: pools(Pool::new(4096, 16), 64 << 20, max_body_size.min(MAX_ANONYMOUS_BODY)),
        }
    }

    pub fn admit(&self, client: Client) -> Result<RequestPermit, Problem> {
        let pools = if matches!(client, Client::User(_)) { &self.users } else { &self.strangers };
        pools.requests.lock().take(&client, 1, "requests")?;
        Ok(RequestPermit { pools: pools.clone(), client, bytes: Mutex::new(0) })
    }
}

impl RequestPermit {
    pub fn max_body_size(&self) -> usize {
        self.pools.max_body_size
    }

    pub fn take_bytes(&self, bytes: usize) -> Result<(), Problem> {
        self.pools.bytes.lock().take(&self.client, bytes, "large requests")?;
        *self.bytes.lock() += bytes;
        Ok(())
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.pools.requests.lock().give_back(&self.client, 1);
        if let bytes @ 1.. = *self.bytes.get_mut() {
            self.pools.bytes.lock().give_back(&self.client, bytes);
        }
    }
}

impl Pool {
    fn new(capacity: usize, share: usize) -> Self {
        Self { capacity, share, used: 0, held: HashMap::new() }
    }

    fn take(&mut self, client: &Client, amount: usize, what: &str) -> Result<(), Problem> {
        let used = self.used + amount;
        let held = self.held.get(client).unwrap_or(&0) + amount;
        let whose = match client {
            _ if used <= self.capacity / 2 || (held <= self.share && used <= self.capacity) => {
                self.used = used;
                self.held.insert(client.clone(), held);
                return Ok(());
            }
            _ if held <= self.share => "",
            Client::User(_) => " of yours",
            Client::Address(_) => " without a token from your address",
        };
        Err(Problem::unavailable("overloaded", format!("too many {what}{whose} are under way")))
    }

    fn give_back(&mut self, client: &Client, amount: usize) {
        self.used -= amount;
        match self.held.get_mut(client) {
            Some(held) if *held > amount => *held -= amount,
            _ => drop(self.held.remove(client)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_gets_a_share_of_a_bounded_pool_and_strangers_take_nothing_from_users() {
        let shedder = Shedder::new(16 << 20);
        let fill = |client: Client| Vec::from_iter(std::iter::from_fn(|| shedder.admit(client.clone()).ok()));
        let at = |address: String| fill(Client::at(address.parse().unwrap()));
        let first = [at("2001:db8::1".into()), at("2001:db8::2".into())];
        assert_eq!(first.each_ref().map(Vec::len), [2048, 0]);
        let others: Vec<_> = (0..200).map(|host| at(format!("192.0.2.{host}"))).collect();
        assert_eq!(others.iter().map(Vec::len).collect::<Vec<_>>(), [[16; 128].as_slice(), &[0; 72]].concat());

        let users = ["ann", "bob"].map(|name| fill(Client::User(User::new("pam", name))));
        assert_eq!(users.each_ref().map(Vec::len), [8192, 512]);
        let uploads = users.each_ref().map(|all| all.iter().take_while(|one| one.take_bytes(16 << 20).is_ok()).count());
        assert_eq!(uploads, [8, 1]);

        drop((first, others, users));
        for pool in [&shedder.users, &shedder.strangers].iter().flat_map(|pools| [&pools.requests, &pools.bytes]) {
            let pool = pool.lock();
            assert_eq!((pool.used, pool.held.len()), (0, 0));
        }
    }
}
