//! `saltgate local`, `ssh`, `runner` and `wheel`.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::builder::ArgPredicate;
use reqwest::Method;
use serde::Serialize;

use super::{
    call_file,
    connection::{Connection, Options},
    exit,
    follow::Follower,
    output::{print, print_json, printable},
    report::Format,
    rollout,
    salt_syntax::{TargetFlags, read_arguments, several},
};
use crate::{
    api::{
        calls::{LocalCall, MasterCall, SshCall},
        fleet::{MinionPage, MinionsQuery},
        page::Limit,
        session::Identity,
        wait::Seconds,
    },
    cli::Failure,
    model::{Expression, Functions, Map, MasterChoice, MasterName, TargetType},
    salt::arguments,
};

#[derive(clap::Args, Debug)]
#[command(after_help = exit::HELP)]
pub struct Function {
    /// The function; for `local`, several are joined by commas, and a lone comma parts their arguments
    fun: String,

    /// Its arguments, read as YAML; NAME=VALUE is a keyword
    #[arg(allow_negative_numbers = true)]
    arg: Vec<String>,

    /// The master: a name, names joined by commas, or '*' for all [default: your own, else the gateway's]
    #[arg(long, env = "SALTGATE_MASTER", value_name = "NAME")]
    master: Option<String>,

    /// Print the jid, and do not wait
    #[arg(long = "async")]
    detach: bool,

    /// Your own labels, kept with the job: a map in YAML, such as '{ticket: 7}'
    #[arg(long, value_name = "MAP", value_parser = labels)]
    metadata: Option<Map>,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args, Debug)]
#[command(mut_args(|arg| match arg.get_id() == "fun" {
    true => arg
        .required(false)
        .required_unless_present_any(["preview_target", "file"])
        .default_value_if("preview_target", "true", "-")
        .default_value_if("file", ArgPredicate::IsPresent, "-"),
    false => arg,
}))]
pub struct Local {
    /// The minions: a glob, unless a flag says otherwise
    #[arg(required_unless_present = "file")]
    tgt: Option<String>,

    /// The whole call, as POST /v1/local takes it, in YAML or JSON; - for standard input. Flags add what it leaves out
    #[arg(short, long, conflicts_with = "preview_target")]
    file: Option<PathBuf>,

    #[command(flatten)]
    tgt_type: TargetFlags,

    /// List the minions that the target means, and run nothing
    #[arg(long)]
    preview_target: bool,

    /// How long until silent minions are asked whether they still work
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Seconds>,

    /// Run it on this many minions, picked by chance
    #[arg(long, value_name = "N")]
    subset: Option<NonZeroUsize>,

    #[command(flatten)]
    function: Function,

    #[command(flatten)]
    rollout: rollout::Flags,
}

#[derive(clap::Args, Debug)]
pub struct Ssh {
    /// The hosts: a glob, unless a flag says otherwise
    tgt: String,

    /// The target is a regular expression
    #[arg(short = 'E', long)]
    pcre: bool,

    /// The target is a list of hosts, joined by commas
    #[arg(short = 'L', long, conflicts_with = "pcre")]
    list: bool,

    /// A file in one of the master's `rosters` folders [default: the master's own roster]
    #[arg(long, value_name = "FILE")]
    roster: Option<String>,

    #[command(flatten)]
    function: Function,
}

fn labels(text: &str) -> Result<Map, &'static str> {
    serde_json::from_value(arguments::yamlify(text)).map_err(|_| "write a map, such as '{ticket: 7}'")
}

fn seconds(text: &str) -> Result<Seconds, &'static str> {
    text.parse::<f64>().map_err(|_| "write a number of seconds")?.try_into()
}

impl Function {
    fn master(&self) -> Option<MasterChoice> {
        let names = self.master.as_ref()?;
        if !names.contains(',') {
            return Some(MasterChoice::One(names.clone().into()));
        }
        let each = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        Some(MasterChoice::List(each.map(|name| name.to_owned().into()).collect()))
    }

    fn metadata(&self) -> Map {
        self.metadata.clone().unwrap_or_default()
    }

    async fn start(&self, route: &str, call: &impl Serialize) -> Result<(), Failure> {
        let gateway = Connection::new(&self.options)?;
        let follower = Follower { gateway: &gateway, format: &self.format, as_json: self.options.json };
        follower.start(gateway.post(&[route, "async"], call), self.detach).await
    }

    async fn start_file(&self, path: &Path, flags: &LocalCall) -> Result<(), Failure> {
        let call = call_file::read(path, flags)?;
        let gateway = Connection::new(&self.options)?;
        let follower = Follower { gateway: &gateway, format: &self.format, as_json: self.options.json };
        follower.start(gateway.post_file(&["local", "async"], &call, path), self.detach).await
    }
}

pub async fn local(
    Local { tgt, file, function, tgt_type, timeout, subset, preview_target, rollout }: Local,
) -> Result<(), Failure> {
    let tgt_type = tgt_type.tgt_type();
    if file.is_some() && (tgt.is_some() || tgt_type != TargetType::default()) {
        let why = "--file gives the target, its type, the function and its arguments: leave them out of the command";
        return Err(Failure::usage(why));
    }
    let tgt = tgt.unwrap_or_default();
    if preview_target {
        return list_target(tgt, tgt_type, &function).await;
    }
    let tgt = match tgt_type {
        TargetType::List => {
            Expression::List(tgt.split([',', ' ']).filter(|id| !id.is_empty()).map(str::to_owned).collect())
        }
        _ => Expression::Text(tgt),
    };
    let (fun, arg, kwarg) = if function.fun.contains(',') {
        let (names, lists) = several(&function.fun, &function.arg);
        (Functions::Several(names), lists, Map::new())
    } else {
        let (arg, kwarg) = read_arguments(&function.arg);
        (Functions::One(function.fun.clone()), arg, kwarg)
    };
    let call = LocalCall {
        master: function.master(),
        tgt,
        tgt_type,
        fun,
        arg,
        kwarg,
        metadata: function.metadata(),
        wait: None,
        timeout,
        subset,
        max_failures: rollout.max_failures(),
        check: rollout.check()?,
        batch: rollout.batch,
        batch_wait: rollout.batch_wait,
        deliver_within: rollout.deliver_within,
        not_before: rollout.not_before,
        not_after: rollout.not_after,
        preview: rollout.preview,
        before: Vec::new(),
        after: Vec::new(),
        rollback: None,
        order: rollout.order,
        one_per: rollout.one_per,
    };
    match file {
        Some(path) => function.start_file(&path, &call).await,
        None => function.start("local", &call).await,
    }
}

async fn list_target(tgt: String, tgt_type: TargetType, function: &Function) -> Result<(), Failure> {
    let gateway = Connection::new(&function.options)?;
    let masters = match function.master() {
        Some(MasterChoice::One(name)) => vec![name],
        Some(MasterChoice::List(names)) => names,
        None => vec![gateway.get::<Identity>(&["me"]).await?.default_master],
    };
    let mut ids = Vec::new();
    for master in masters {
        let query = MinionsQuery {
            tgt: Some(tgt.clone()),
            tgt_type: Some(tgt_type),
            master: Some(master).filter(|name| !name.is_several()),
            limit: Limit::MAX,
            ..MinionsQuery::default()
        };
        let request = || gateway.request(Method::GET, &["minions"]).query(&query);
        let found = gateway.all_pages::<MinionPage>(request).await?.into_inner();
        ids.extend(found.page.items.into_iter().filter(|minion| minion.facts.accepted).map(|minion| minion.facts.id));
        if found.undecided > 0 {
            note!("and perhaps {} more, whose grains are not known", found.undecided);
        }
    }
    match function.options.json {
        true => print_json(&ids),
        false => ids.iter().for_each(|id| print(&format!("- {}", printable(id)))),
    }
    if ids.is_empty() { Err(Failure::usage("no minion matches the target")) } else { Ok(()) }
}

pub async fn ssh(Ssh { tgt, function, pcre, list, roster }: Ssh) -> Result<(), Failure> {
    let tgt_type = match (list, pcre) {
        (true, _) => TargetType::List,
        (_, true) => TargetType::Pcre,
        _ => TargetType::Glob,
    };
    let master: Option<MasterName> = match function.master() {
        Some(MasterChoice::List(_)) => return Err(Failure::usage("--master: an ssh call goes to one master")),
        Some(MasterChoice::One(name)) => Some(name),
        None => None,
    };
    let (arg, kwarg) = read_arguments(&function.arg);
    let call = SshCall {
        master,
        tgt: Expression::Text(tgt),
        tgt_type,
        fun: function.fun.clone(),
        arg,
        kwarg,
        roster,
        metadata: function.metadata(),
        wait: None,
    };
    function.start("ssh", &call).await
}

pub async fn on_master(client: &str, function: Function) -> Result<(), Failure> {
    let (arg, kwarg) = read_arguments(&function.arg);
    let call = MasterCall {
        master: function.master(),
        fun: function.fun.clone(),
        arg,
        kwarg,
        metadata: function.metadata(),
        wait: None,
    };
    function.start(client, &call).await
}
