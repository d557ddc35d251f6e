//! `saltgate user can`: the gateway's own decision on a call, with its reasons.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use serde_json::Value;

use crate::{
    api::permissions::{PermissionAnswer, PermissionQuestion, TrialCall},
    cli::{
        Failure,
        client::{
            Connection,
            output::{print, text},
            salt_syntax::several,
        },
        database::existing_database,
    },
    config::Places,
    engine::{
        EngineError, Inventory,
        salt::{MasterConfig, SaltEngine},
    },
    events::EventSender,
    identity::{
        Admin, ExternalAuth, KEY, LOCAL, OIDC,
        acl::{Acl, Matching},
        read_oidc_acl,
    },
    model::{Call, Client, Functions, Map, MasterChoice, MasterName, Target, TargetType, Timestamp, User},
    policy::{PolicyError, Subject, decide, narrow, read_rules, reasons, survey},
    salt::matcher::{Facts, Matcher},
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
    /// The name of the master, for permissions under @master and for rules [default: only the permissions for all masters count, and the rules for any]
    #[arg(long, value_name = "NAME")]
    master: Option<MasterName>,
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
    let db = existing_database(places).await?;
    let admin = db.clone().map(Admin::new);
    let (user, acl) = arguments.permissions(admin.as_ref(), master.as_deref()).await?;
    let acl = acl.on(&arguments.master.clone().unwrap_or_else(MasterName::several));
    let rules = match &db {
        Some(db) => read_rules(db).await?,
        None => {
            note!("{} has no saltgate database, so no rule counts in this answer.", places.data_dir().display());
            Default::default()
        }
    };
    let (sender, _unread) = EventSender::new();
    // Resolving a target only reads the master's files, so the engine's tasks need not run.
    let tasks = Tasks::default();
    tasks.stopping().cancel();
    let nodegroups = master.as_ref().map(|master| master.nodegroups.clone()).unwrap_or_default();
    let has_syndics = master.as_ref().is_some_and(|master| master.syndic_wait.is_some());
    let engine = master.map(|master| SaltEngine::start(master, sender, &tasks));
    let resolve = async |target: Target| match &engine {
        Some(engine) => engine.resolve(&target).await,
        None => among_the_named(&target, &call),
    };
    let decision = async {
        let decision = decide(&user, &acl, &call, &resolve).await?;
        let only_check = [LOCAL, KEY, OIDC].contains(&user.eauth.as_str());
        if let Some(minions) = decision.minions.clone().filter(|_| only_check) {
            narrow(&user, &acl, &call, minions, &nodegroups, &resolve).await?;
        }
        let masters = vec![arguments.master.as_ref()];
        let subject = Subject { user: &user, call: &call, action: None, masters, now: Timestamp::now() };
        let candidates = rules.candidates(&subject);
        // To find the minions below a syndic would take a ping.
        let minions = match (candidates.targets(), engine.as_ref().filter(|_| !has_syndics)) {
            (Some(targets), Some(engine)) => survey(&**engine, &nodegroups, false, &call, targets).await?,
            _ => None,
        };
        let verdict = candidates.judge(&[minions], None).map_err(PolicyError::Denied)?;
        Ok::<_, PolicyError>((
            decision,
            verdict.batch.map(|(batch, rule)| (batch, format!("the rule {rule}"))),
            verdict.approvals,
            verdict.limits,
        ))
    };
    match decision.await {
        Ok((decision, batch, approvals, limits)) => {
            output!("yes: {user} may run {}", call.fun);
            reasons(&acl, decision, batch, approvals, &limits).iter().for_each(|reason| output!("  {reason}"));
            Ok(())
        }
        Err(PolicyError::Denied(denied)) => {
            output!("no: {denied}\n  the permissions of {user} allow it");
            Err(Failure::new(""))
        }
        Err(PolicyError::Engine(error @ EngineError::BadTarget(_))) => Err(Failure::usage(error)),
        Err(refusal) => {
            output!("no: {refusal}\n  the permissions of {user} are {}", Value::from(acl.perms()));
            Err(Failure::new(""))
        }
    }
}

/// Has a gateway decide.
pub async fn ask(arguments: Arguments, gateway: &Connection) -> Result<(), Failure> {
    let Call { client, target, fun, arg, kwarg, .. } = arguments.call()?;
    let Arguments { name, eauth, groups, master, tgt_type, .. } = arguments;
    let call = TrialCall {
        client: Some(client),
        master: master.map(MasterChoice::One),
        tgt: target.map(|target| target.tgt),
        tgt_type,
        fun: fun.clone(),
        arg,
        kwarg,
    };
    let question =
        PermissionQuestion { perms: None, lines: None, user: Some(name.clone()), eauth, groups, call: Some(call) };
    let answer: PermissionAnswer = gateway.post(&["permissions", "check"], &question).await?;
    if answer.allowed != Some(true) {
        print(&format!("no: {}\n  the permissions of {name} are {}", text(&answer.reasons), Value::from(answer.perms)));
        return Err(Failure::new(""));
    }
    print(&format!("yes: {name} may run {fun}"));
    answer.reasons.iter().for_each(|reason| print(&format!("  {}", text(reason))));
    Ok(())
}

impl Arguments {
    fn call(&self) -> Result<Call, Failure> {
        let values = |words: &[String]| words.iter().cloned().map(Value::from).collect();
        let call = match (self.client, self.call.as_slice()) {
            (Client::Local, [tgt, funs, words @ ..]) if funs.contains(',') => {
                let (names, lists) = several(funs, words);
                Call { fun: Functions::Several(names), ..Call::local(Target::new(tgt, self.tgt_type), "", lists) }
            }
            (Client::Local, [tgt, fun, arg @ ..]) => Call::local(Target::new(tgt, self.tgt_type), fun, values(arg)),
            (Client::Runner | Client::Wheel, [fun, arg @ ..]) => Call::new(self.client, fun, values(arg)),
            _ => return Err(Failure::usage("after `local`, give a target and a function")),
        };
        call.fun.check().map(|()| call).map_err(Failure::usage)
    }

    async fn permissions(
        &self,
        admin: Option<&Admin>,
        master: Option<&MasterConfig>,
    ) -> Result<(User, Arc<Acl>), Failure> {
        let name = &self.name;
        let external = ExternalAuth::new(master);
        let locals = if let Some(admin) = admin { admin.list(LOCAL).await? } else { Vec::new() };
        let eauth = match (self.eauth.as_deref(), external.default_eauth_for(name)) {
            (Some(eauth), _) => eauth,
            (None, Some(eauth)) if locals.iter().all(|own| own.user.name != *name) => eauth,
            (None, _) => LOCAL,
        };
        let user = User::new(eauth, name);
        let acl = match (eauth, external.directory(eauth), &self.oidc_acl) {
            (LOCAL | KEY, ..) => {
                let admin = admin.ok_or_else(|| Failure::usage("give the gateway's --data-dir or --database"))?;
                Arc::new(Acl::new(admin.find(&user).await.map_err(Failure::usage)?.perms, Matching::Exact))
            }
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
