//! The functions whose returns are secret, and those whose returns repeat another job's.

use super::runs;
use crate::model::{Call, Client, Job, Load};

fn gives_secrets(client: Client, fun: &str) -> bool {
    let fun = runs::canonical(client, fun);
    match (client, fun.split_once('.').unwrap_or_default()) {
        (Client::Local, ("pillar", "ls" | "keys" | "obfuscate" | "file_exists")) => false,
        (Client::Local, ("pillar" | "vault" | "nacl" | "ret", _)) | (Client::Runner, ("vault" | "nacl", _)) => true,
        (Client::Local | Client::Runner, ("sdb", "get" | "get_or_set_hash")) => true,
        (Client::Local, ("config", "get" | "items" | "option" | "merge" | "dot_vals")) => true,
        (Client::Local, ("environ", "get" | "item" | "items") | ("test", "get_opts" | "opts_pkg")) => true,
        (Client::Local, ("shadow", "info") | ("ssh", "host_keys") | ("grains", "get_or_set_hash")) => true,
        (Client::Local, ("gpg", "decrypt" | "export_key") | ("x509" | "ssh_pki", "create_private_key")) => true,
        // These render with the pillar.
        (Client::Local, ("state", "show_highstate" | "show_lowstate" | "show_low_sls" | "show_sls")) => true,
        (Client::Local, ("slsutil", "renderer") | ("highstate_doc", "render") | ("jinja", _)) => true,
        (Client::Runner, ("pillar", "show_pillar") | ("cache", "pillar" | "fetch") | ("config", "get")) => true,
        (Client::Runner, ("state", "orchestrate_show_sls")) => true,
        (Client::Wheel, ("config", "values") | ("pillar_roots", "read")) => true,
        _ => false,
    }
}

/// A new private key or token, which only the reply to the call itself has.
fn makes_credential(client: Client, fun: &str) -> bool {
    matches!((client, fun), (Client::Wheel, "key.gen" | "key.gen_accept") | (Client::Runner, "auth.mk_token"))
}

fn gives_other_returns(client: Client, fun: &str) -> bool {
    match client {
        Client::Runner => ["jobs.lookup_jid", "jobs.list_job", "jobs.print_job", "jobs.last_run"].contains(&fun),
        Client::Local => fun == "saltutil.find_cached_job",
        Client::Wheel => false,
    }
}

/// Whether the job wraps a function that `is_wanted`, or an unknown one, and passes its return on. This runs for each
/// return, so only a wrapper's arguments are parsed.
fn wraps(load: &Load, is_wanted: impl Fn(Client, &str) -> bool) -> bool {
    let is_one = |run: &runs::Run| run.fun.as_ref().is_none_or(|fun| is_wanted(run.client, fun));
    load.fun.names().iter().any(|fun| runs::passes_return_on(load.client, fun))
        && runs::of_call(&load.call()).iter().any(is_one)
}

pub fn are_returned_by(load: &Load) -> bool {
    load.fun.names().iter().any(|fun| gives_secrets(load.client, fun))
        || wraps(load, |client, fun| gives_secrets(client, fun) || makes_credential(client, fun))
}

/// Whether a job's returns hold secrets: because of its function, or because they quote another job's.
pub fn are_in(job: &Job) -> bool {
    are_returned_by(&job.load) || job.returns().values().any(|own| own.is_encrypted())
}

/// Whether the job looks other jobs' returns up.
pub fn may_be_quoted_by(load: &Load) -> bool {
    load.fun.names().iter().any(|fun| gives_other_returns(load.client, fun)) || wraps(load, gives_other_returns)
}

pub fn is_credential_made_by(call: &Call) -> bool {
    runs::of_call(call).iter().any(|run| run.fun.as_ref().is_some_and(|fun| makes_credential(run.client, fun)))
}
