//! The other names under which a function's work is done.

use std::borrow::Cow;

use crate::model::Client;

/// A call that runs code of the caller's own is judged as a call of this function.
pub const SHELL: &str = "cmd.run";

/// Each alias of a module, with the module.
const MODULES: &[(&str, &str)] = &[
    ("dockerng", "docker"),
    ("moby", "docker"),
    ("moby_container", "docker_container"),
    ("moby_image", "docker_image"),
    ("moby_network", "docker_network"),
    ("moby_volume", "docker_volume"),
    ("freebsd-update", "freebsd_update"),
    ("napalm_bgp", "bgp"),
    ("napalm_net", "net"),
    ("napalm_ntp", "ntp"),
    ("napalm_route", "route"),
    ("napalm_snmp", "snmp"),
    ("napalm_users", "users"),
    ("nxos_upgrade", "nxos"),
];

/// Each alias of a function on minions, with the function.
const ON_MINIONS: &[(&str, &str)] = &[
    ("cp.cache_file_ssh", "cp.cache_file"),
    ("cp.hash_file_ssh", "cp.hash_file"),
    ("cron.ls", "cron.list_tab"),
    ("cron.rm", "cron.rm_job"),
    ("dig.a", "dig.A"),
    ("dig.aaaa", "dig.AAAA"),
    ("dig.cname", "dig.CNAME"),
    ("dig.mx", "dig.MX"),
    ("dig.ns", "dig.NS"),
    ("dig.ptr", "dig.PTR"),
    ("dig.spf", "dig.SPF"),
    ("docker.compare_container", "docker.compare_containers"),
    ("docker.cp", "docker.copy_from"),
    ("docker.freeze", "docker.pause"),
    ("docker.unfreeze", "docker.unpause"),
    ("file.list_backup", "file.list_backups"),
    ("file.remove_backup", "file.delete_backup"),
    ("git.config_get_regex", "git.config_get_regexp"),
    ("grains.fetch", "grains.get"),
    ("incron.ls", "incron.list_tab"),
    ("incron.rm", "incron.rm_job"),
    ("lxc.cp", "lxc.copy_to"),
    ("lxc.remove", "lxc.destroy"),
    ("lxc.set_pass", "lxc.set_password"),
    ("memcached.decr", "memcached.decrement"),
    ("memcached.incr", "memcached.increment"),
    ("network.hwaddr", "network.hw_addr"),
    ("network.ipaddrs", "network.ip_addrs"),
    ("network.ipaddrs6", "network.ip_addrs6"),
    ("network.ipneighs", "network.ip_neighs"),
    ("network.ipneighs6", "network.ip_neighs6"),
    ("nspawn.cp", "nspawn.copy_to"),
    ("nspawn.destroy", "nspawn.remove"),
    ("nspawn.list", "nspawn.list_running"),
    ("nspawn.pull_docker", "nspawn.pull_dkr"),
    ("pagerduty.list_escalation_policies", "pagerduty.list_policies"),
    ("pagerduty.list_maintenance_windows", "pagerduty.list_windows"),
    ("pillar.data", "pillar.items"),
    ("pillar.fetch", "pillar.get"),
    ("pkg.available_version", "pkg.latest_version"),
    ("pkg.get_locked_packages", "pkg.list_holds"),
    ("pkg.groupinstall", "pkg.group_install"),
    ("pkg.list_updates", "pkg.list_upgrades"),
    ("pkgutil.available_version", "pkgutil.latest_version"),
    ("saltcheck.run_state_tests_ssh", "saltcheck.run_state_tests"),
    ("saltutil.pillar_refresh", "saltutil.refresh_pillar"),
    ("saltutil.sync_outputters", "saltutil.sync_output"),
    ("ssh_pki.create_certificate_ssh", "ssh_pki.create_certificate"),
    ("system.get_computer_description", "system.get_computer_desc"),
    ("system.set_computer_description", "system.set_computer_desc"),
    ("test.versions", "test.versions_report"),
    ("x509.create_certificate_ssh", "x509.create_certificate"),
];

const RUNNERS: &[(&str, &str)] = &[
    ("pagerduty.list_escalation_policies", "pagerduty.list_policies"),
    ("pagerduty.list_maintenance_windows", "pagerduty.list_windows"),
    ("state.orch", "state.orchestrate"),
    ("state.orch_show_sls", "state.orchestrate_show_sls"),
    ("state.rm_pause", "state.resume"),
    ("state.set_pause", "state.pause"),
    ("state.sls", "state.orchestrate"),
    ("venafi.renew", "venafi.request"),
];

fn aliases(client: Client) -> &'static [(&'static str, &'static str)] {
    match client {
        Client::Local => ON_MINIONS,
        Client::Runner => RUNNERS,
        Client::Wheel => &[],
    }
}

/// The function that a name is an alias of, or else the name.
pub fn canonical(client: Client, fun: &str) -> Cow<'_, str> {
    let (module, name) = fun.split_once('.').unwrap_or_default();
    let fun = match MODULES.iter().find(|(alias, _)| client == Client::Local && *alias == module) {
        Some((_, module)) => Cow::Owned(format!("{module}.{name}")),
        None => Cow::Borrowed(fun),
    };
    aliases(client).iter().find(|(alias, _)| *alias == fun).map_or(fun, |(_, function)| Cow::Borrowed(*function))
}

/// The name itself, and each other name of the same function.
pub(super) fn all(client: Client, fun: &str) -> Vec<String> {
    let function = canonical(client, fun);
    let others = aliases(client).iter().filter(|(_, own)| *own == function).map(|(alias, _)| (*alias).to_owned());
    let mut names = Vec::from_iter([function.to_string()].into_iter().chain(others));
    let module = function.split('.').next().unwrap_or_default();
    for (alias, _) in MODULES.iter().filter(|(_, own)| client == Client::Local && *own == module) {
        let own = names.iter().filter_map(|name| name.strip_prefix(module).filter(|rest| rest.starts_with('.')));
        names.append(&mut own.map(|rest| format!("{alias}{rest}")).collect());
    }
    names
}

/// The functions that do the same as this one, or a part of it, on some platform or with some arguments.
pub(super) fn work_of(client: Client, fun: &str) -> &'static [&'static str] {
    const STATE_RUN: &[&str] = &["state.apply", "state.highstate", "state.sls"];
    let (module, name) = fun.split_once('.').unwrap_or_default();
    match (client, module, name) {
        (Client::Local, "state", "apply" | "test" | "request" | "run_request") => STATE_RUN,
        (Client::Local, "state", "highstate" | "top") => &["state.apply", "state.highstate"],
        (Client::Local, "state", "sls" | "sls_id") => &["state.apply", "state.sls"],
        (Client::Local, "state", "single" | "low" | "high" | "template" | "template_str" | "pkg") => &["state.apply"],
        (Client::Local, "chroot" | "docker" | "transactional_update", "apply" | "highstate" | "sls") => STATE_RUN,
        (Client::Local, "saltcheck", "state_apply") => STATE_RUN,
        (Client::Local, "cmd", "has_exec" | "which" | "which_bin" | "shells" | "shell_info") => &[],
        (Client::Local, "cmd", _) => &[SHELL],
        (Client::Local, "pkg", "purge" | "delete") => &["pkg.remove"],
        (Client::Local, "pkg", "update") => &["pkg.refresh_db"],
        (Client::Local, "pkg", "info") => &["pkg.version"],
        (Client::Local, "pkg", "pin") => &["pkg.hold"],
        (Client::Local, "pkg", "unpin") => &["pkg.unhold"],
        (Client::Local, "state", "orchestrate")
        | (Client::Runner, "state", "orchestrate" | "orchestrate_single" | "orchestrate_high") => {
            &["state.orchestrate", "state.apply", "state.highstate", "state.sls"]
        }
        (Client::Runner, "manage", "status" | "up" | "down") => &["test.ping"],
        (Client::Runner, "manage", "versions") => &["test.version"],
        (Client::Runner, "manage", "key_regen") => &["saltutil.regen_keys"],
        (Client::Runner, "jobs", "active") => &["saltutil.running"],
        (Client::Runner, "batch", "stop") => &["saltutil.kill_job"],
        (Client::Wheel, "key", "accept_dict" | "gen_accept") => &["key.accept"],
        (Client::Wheel, "key", "reject_dict") => &["key.reject"],
        (Client::Wheel, "key", "delete_dict") => &["key.delete"],
        _ => &[],
    }
}
