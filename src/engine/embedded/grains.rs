//! Facts about this host, under the names that Salt gives them.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    net::Ipv6Addr,
};

use serde_json::{Value, json};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Blocks. A grain that cannot be read is empty.
pub fn collect() -> Value {
    let system = rustix::system::uname();
    let name = host_name();
    let release = read("/etc/os-release");
    let release: HashMap<_, _> = release.lines().filter_map(|line| line.split_once('=')).collect();
    let field = |name: &str| release.get(name).map_or("", |value| value.trim_matches(['"', '\'']));
    let (os, os_family) = match field("ID") {
        "debian" => ("Debian", "Debian"),
        "ubuntu" => ("Ubuntu", "Debian"),
        "rhel" => ("RedHat", "RedHat"),
        "centos" => ("CentOS", "RedHat"),
        "fedora" => ("Fedora", "RedHat"),
        "rocky" => ("Rocky", "RedHat"),
        "almalinux" => ("AlmaLinux", "RedHat"),
        "amzn" => ("Amazon", "RedHat"),
        "alpine" => ("Alpine", "Alpine"),
        "arch" => ("Arch", "Arch"),
        "sles" => ("SUSE", "Suse"),
        _ => (field("NAME"), field("NAME")),
    };
    json!({
        "id": name,
        "host": name.split('.').next(),
        "nodename": name,
        "kernel": system.sysname().to_string_lossy(),
        "kernelrelease": system.release().to_string_lossy(),
        "cpuarch": system.machine().to_string_lossy(),
        "num_cpus": std::thread::available_parallelism().map_or(1, usize::from),
        "mem_total": memory_in_mib(),
        "os": os,
        "os_family": os_family,
        "osfullname": field("NAME"),
        "osrelease": field("VERSION_ID"),
        "osfinger": format!("{os}-{}", field("VERSION_ID")),
        "oscodename": field("VERSION_CODENAME"),
        "ipv4": ipv4(),
        "ipv6": ipv6(),
        "uid": rustix::process::geteuid().as_raw(),
        "gid": rustix::process::getegid().as_raw(),
        "pid": std::process::id(),
    })
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn memory_in_mib() -> u64 {
    let memory = read("/proc/meminfo");
    let total = memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    total.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) / 1024
}

fn ipv4() -> BTreeSet<String> {
    let routes = read("/proc/net/fib_trie");
    let local = routes.lines().zip(routes.lines().skip(1)).filter(|(_, kind)| kind.trim() == "/32 host LOCAL");
    local.filter_map(|(address, _)| address.split_whitespace().last().map(str::to_owned)).collect()
}

fn ipv6() -> BTreeSet<String> {
    let address = |line: &str| Some(Ipv6Addr::from(u128::from_str_radix(line.get(..32)?, 16).ok()?).to_string());
    read("/proc/net/if_inet6").lines().filter_map(address).collect()
}
