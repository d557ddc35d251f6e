//! Which addresses a webhook may reach.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// From IANA's registries of special-purpose addresses. Of IPv6 only `2000::/3` is public at all.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 3fff::/20";

#[derive(Clone)]
pub struct AddressRule {
    allowed: Arc<[IpNet]>,
}

/// The IPv4 address that an IPv6 one stands for: mapped, through NAT64, or through 6to4.
fn destination(address: IpAddr) -> IpAddr {
    let IpAddr::V6(long) = address else { return address };
    match long.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => long.to_canonical(),
    }
}

impl AddressRule {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self { allowed: allowed.into() }
    }

    fn check(&self, address: IpAddr) -> Result<(), String> {
        static RESERVED: LazyLock<Vec<IpNet>> =
            LazyLock::new(|| NOT_PUBLIC.split_whitespace().filter_map(|network| network.parse().ok()).collect());
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&destination(address)));
        match is_in(&RESERVED) && !is_in(&self.allowed) {
            true => Err(format!("{address} is not a public address, and --webhook-allow does not name it")),
            false => Ok(()),
        }
    }

    /// An address in a URL never comes to the resolver.
    pub fn check_url(&self, url: &Url) -> Result<(), String> {
        match url.host().filter(|_| ["http", "https"].contains(&url.scheme())) {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) => Ok(()),
            None => Err("must begin with https:// or http://".into()),
        }
    }

    async fn look_up(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        let found = tokio::net::lookup_host((name, 0)).await.map_err(|error| error.to_string())?;
        let (allowed, refused): (Vec<_>, Vec<_>) = found.partition(|address| self.check(address.ip()).is_ok());
        refused.iter().filter(|_| allowed.is_empty()).try_for_each(|address| self.check(address.ip()))?;
        Ok(allowed)
    }
}

/// The client connects only to what this gives, so a name cannot change its address after the check.
impl Resolve for AddressRule {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.clone();
        Box::pin(async move { Ok(Box::new(rule.look_up(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No connection is made here.
    #[test]
    fn only_public_addresses_and_named_networks_pass_however_they_are_written() {
        let rule = AddressRule::new(&["10.1.0.0/16".parse().unwrap()]);
        let passes = |host: &str| rule.check_url(&format!("http://{host}/").parse().unwrap()).is_ok();
        let refused =
            "127.0.0.1 2130706433 0x7f.1 0.0.0.0 10.2.0.1 172.31.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1
            255.255.255.255 [::1] [::] [fe80::1] [fd00::1] [ff02::1] [::ffff:127.0.0.1] [::127.0.0.1] [64:ff9b::a00:1]
            [2002:7f00:1::] [2001::1]";
        refused.split_whitespace().for_each(|host| assert!(!passes(host), "{host}"));
        for host in ["1.2.3.4", "172.32.0.1", "10.1.2.3", "[::ffff:10.1.2.3]", "[2a00::1]", "[64:ff9b::102:304]"] {
            assert!(passes(host), "{host}");
        }
        assert!(rule.check_url(&"file:///etc/passwd".parse().unwrap()).is_err());
    }

    #[tokio::test]
    async fn a_name_gives_only_the_addresses_that_pass() {
        assert!(AddressRule::new(&[]).look_up("localhost").await.unwrap_err().contains("--webhook-allow"));
        let found = AddressRule::new(&["127.0.0.1/32".parse().unwrap()]).look_up("localhost").await.unwrap();
        assert!(!found.is_empty() && found.iter().all(|address| address.ip() == Ipv4Addr::LOCALHOST));
    }
}
