//! `saltgate user can`: the gateway's own decision on a call, with its reasons.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use serde_json::Value;

use super::accounts::database;
use crate::{
    auth::{Acl, Admin, AuthError, ExternalAuth, KEY, LOCAL, OIDC, decide, read_oidc_acl},
    bus::Inlet,
    cli::Failure,
    config::Places,
    engine::{
        Engine, EngineError,
        salt::{MasterConfig, SaltEngine},
    },
    model::{
        Call, Client, Map, Target, TargetType, User,
        matcher::{Facts, Matcher},
    },
    tasks::Tasks,
};

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:\n  saltgate user can ann local 'web*' cmd.run uptime runas=www\n  \
                        saltgate user can ci --eauth key runner jobs.active")]
pub struct Arguments {
    name: String,
    client: Client,
    /// For local: the target, the function and its arguments. Else the function and its arguments
    #[arg(required = true)]
    call: Vec<String>,
    /// local, key, oidc or an eauth of the master [default: as a login without one]
    #[arg(long)]
    eauth: Option<String>,
    /// A group that the master's eauth or the OIDC provider puts the user in; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// How the target is read
    #[arg(long, value_name = "TYPE", default_value = "glob")]
    #[arg(value_parser = |text: &str| serde_json::from_value::<TargetType>(text.into()))]
    tgt_type: TargetType,
    /// The gateway's file of permissions for OIDC users
    #[arg(long, env = "SALTGATE_OIDC_ACL", value_name = "FILE")]
    oidc_acl: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, places: &Places) -> Result<(), Failure> {
    let master = places.salt_config.as_deref().map(MasterConfig::load).transpose()?.map(Arc::new);
    let call = arguments.call()?;
    let (user, acl) = arguments.permissions(places, master.as_deref()).await?;
    let (inlet, _unread) = Inlet::new();
    // Resolving a target only reads the master's files, so the engine's tasks need not run.
    let tasks = Tasks::default();
    tasks.stopping().cancel();
    let engine = master.map(|master| SaltEngine::start(master, inlet, &tasks));
    let resolve = async |target: &Target| match &engine {
        Some(engine) => engine.resolve(target).await,
        None => among_the_named(target, &call),
    };
    match decide(&user, &acl, &call, &resolve).await {
        Ok(decision) => {
            println!("yes: {user} may run {}", call.fun);
            for (what, entry) in decision.entries {
                println!("  {what} is permitted by {}", acl.perms()[entry]);
            }
            if let Some(minions) = decision.minions {
                println!("  the target means {}", Target::list(minions));
            }
            Ok(())
        }
        Err(AuthError::Engine(error @ EngineError::BadTarget(_))) => Err(Failure::usage(error)),
        Err(refusal) => {
            println!("no: {refusal}\n  the permissions of {user} are {}", Value::from(acl.perms()));
            Err(Failure::new(""))
        }
    }
}

impl Arguments {
    fn call(&self) -> Result<Call, Failure> {
        let values = |words: &[String]| words.iter().cloned().map(Value::from).collect();
        match (self.client, self.call.as_slice()) {
            (Client::Local, [tgt, fun, arg @ ..]) => Ok(Call::local(Target::new(tgt, self.tgt_type), fun, values(arg))),
            (Client::Runner | Client::Wheel, [fun, arg @ ..]) => Ok(Call::new(self.client, fun, values(arg))),
            _ => Err(Failure::usage("after `local`, give a target and a function")),
        }
    }

    async fn permissions(&self, places: &Places, master: Option<&MasterConfig>) -> Result<(User, Arc<Acl>), Failure> {
        let (name, external) = (&self.name, ExternalAuth::new(master));
        let admin = async || database(places).await.map(Admin::new);
        let eauth = match (self.eauth.as_deref(), external.likeliest(name)) {
            (Some(eauth), _) => eauth,
            (None, Some(eauth)) if admin().await?.list(LOCAL).await?.iter().all(|own| own.user.name != *name) => eauth,
            (None, _) => LOCAL,
        };
        let user = User::new(eauth, name);
        let acl = match (eauth, external.directory(eauth), &self.oidc_acl) {
            (LOCAL | KEY, ..) => Arc::new(Acl::new(admin().await?.find(&user).await.map_err(Failure::usage)?.perms)),
            (_, Some(directory), _) => directory.acl(name, &self.groups),
            (OIDC, _, Some(path)) => read_oidc_acl(path)?.acl(name, &self.groups),
            (OIDC, ..) => return Err(Failure::usage("give the gateway's --oidc-acl")),
            _ => return Err(Failure::usage(format!("{eauth:?} is no eauth of the master that --salt-config names"))),
        };
        Ok((user, acl))
    }
}

/// Without a master there is no record of the minions, so only those that the call names are known.
fn among_the_named(target: &Target, call: &Call) -> Result<BTreeSet<String>, EngineError> {
    let named = call.target.as_ref().map(|own| (own.tgt_type, own.to_string()));
    let ids: Vec<&str> = match &named {
        Some((TargetType::List, ids)) => ids.split(',').collect(),
        Some((TargetType::Glob, id)) if !id.contains(['*', '?', '[']) => vec![id],
        _ => {
            let advice = "the user is held to some minions: give --salt-config, or name them with --tgt-type list";
            return Err(EngineError::BadTarget(advice.into()));
        }
    };
    let matcher = Matcher::new(target, &Map::new()).map_err(|error| EngineError::BadTarget(error.to_string()))?;
    let matches = |id: &&str| matcher.matches(&Facts { id, grains: None, pillar: None }) == Some(true);
    Ok(ids.into_iter().filter(matches).map(String::from).collect())
}
