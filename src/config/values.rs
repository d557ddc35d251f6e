//! Reads the values of settings, with errors that show a right one.

use std::{
    fmt,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use ipnet::IpNet;
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq)]
pub enum IpcAddress {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl FromStr for IpcAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("tcp", rest)) => match address(rest)? {
                local if local.ip().is_loopback() => Ok(Self::Tcp(local)),
                _ => Err("the bus's socket is for this host alone: use tcp:127.0.0.1:PORT".into()),
            },
            _ => Err("write unix:PATH or tcp:127.0.0.1:PORT".into()),
        }
    }
}

impl fmt::Display for IpcAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp:{address}"),
        }
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match text.trim() {
        "0" => Ok(Duration::ZERO),
        text => {
            humantime::parse_duration(text).map_err(|_| "write a number with a unit, such as 90s, 12h or 30d".into())
        }
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let bytes = factor.zip(number.parse().ok()).and_then(|(factor, number)| factor.checked_mul(number));
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| "write a whole number of bytes above 0, or one such as 16MiB".into())
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write HOST:PORT, such as 127.0.0.1:8000".into())
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write an address or a network, such as 192.0.2.0/24".into())
}

pub fn web_address(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| "write a URL, such as https://salt.example.com".into())
}

pub fn origin(text: &str) -> Result<String, String> {
    let origin = url::Url::parse(text.trim()).ok().filter(|url| url.path() == "/").map(|url| url.origin());
    let origin = origin.filter(url::Origin::is_tuple).map(|origin| origin.ascii_serialization());
    origin.ok_or_else(|| "write a scheme and a host, such as https://dashboard.example.com".into())
}

/// Whether a URL names this very host.
pub fn is_loopback(url: &Url) -> bool {
    let is_local = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    match url.host() {
        Some(Host::Ipv4(address)) => is_local(address.into()),
        Some(Host::Ipv6(address)) => is_local(address.into()),
        Some(Host::Domain(name)) => name.trim_end_matches('.') == "localhost",
        None => false,
    }
}
