//! `saltgate local`, `runner` and `wheel`.

use serde_json::{Value, json};

use super::{
    Failure,
    connection::{Connection, Options},
    follow::Follower,
    output::{print, print_json, text},
    report::Format,
    rollout,
};
use crate::{model::Map, salt::arguments};

#[derive(clap::Args, Debug)]
#[command(after_help = super::EXIT_STATUS)]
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
    true => arg.required(false).required_unless_present("preview_target").default_value_if("preview_target", "true", "-"),
    false => arg,
}))]
pub struct Local {
    /// The minions: a glob, unless a flag says otherwise
    tgt: String,

    #[command(flatten)]
    tgt_type: TargetFlags,

    /// List the minions that the target means, and run nothing
    #[arg(long)]
    preview_target: bool,

    /// How long until silent minions are asked whether they still work
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<f64>,

    /// Run it on this many minions, picked by chance
    #[arg(long, value_name = "N")]
    subset: Option<u32>,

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

#[derive(clap::Args, Debug, serde::Serialize)]
#[group(multiple = false)]
pub struct TargetFlags {
    /// The target is a regular expression
    #[arg(short = 'E', long)]
    pcre: bool,
    /// The target is a list of ids, joined by commas
    #[arg(short = 'L', long)]
    list: bool,
    /// The target is GRAIN:GLOB
    #[arg(short = 'G', long)]
    grain: bool,
    /// The target is GRAIN:REGEX
    #[arg(short = 'P', long)]
    grain_pcre: bool,
    /// The target is PILLAR:GLOB
    #[arg(short = 'I', long)]
    pillar: bool,
    /// The target is PILLAR:REGEX
    #[arg(short = 'J', long)]
    pillar_pcre: bool,
    /// The target is an address or a network
    #[arg(short = 'S', long)]
    ipcidr: bool,
    /// The target is a nodegroup
    #[arg(short = 'N', long)]
    nodegroup: bool,
    /// The target is a range expression
    #[arg(short = 'R', long)]
    range: bool,
    /// The target is a compound of the others
    #[arg(short = 'C', long)]
    compound: bool,
}

impl TargetFlags {
    /// Each field is named for its target type.
    pub fn name(&self) -> String {
        let flags = json!(self);
        let chosen = flags.as_object().into_iter().flatten().find(|(_, is_set)| **is_set == true);
        chosen.map_or("glob", |(name, _)| name.as_str()).to_owned()
    }
}

fn labels(text: &str) -> Result<Map, &'static str> {
    serde_json::from_value(arguments::yamlify(text)).map_err(|_| "write a map, such as '{ticket: 7}'")
}

pub fn read(words: &[String]) -> (Vec<Value>, Map) {
    arguments::parse(&words.iter().map(|word| word.as_str().into()).collect::<Vec<_>>())
}

impl Function {
    fn body(&self) -> Value {
        let (arg, kwarg) = read(&self.arg);
        json!({"fun": self.fun, "arg": arg, "kwarg": kwarg})
    }
}

/// `a.b,c.d` with its arguments, where a `,` by itself parts one function's from the next one's.
pub fn several(funs: &str, words: &[String]) -> (Vec<String>, Vec<Value>) {
    let names = Vec::from_iter(funs.split(',').map(str::to_owned));
    let with_keywords = |words| {
        let (mut arg, mut kwarg) = read(words);
        if !kwarg.is_empty() {
            kwarg.insert("__kwarg__".into(), true.into());
            arg.push(kwarg.into());
        }
        Value::from(arg)
    };
    let mut lists: Vec<_> = words.split(|word| word == ",").map(with_keywords).collect();
    lists.resize(lists.len().max(names.len()), json!([]));
    (names, lists)
}

pub async fn local(
    Local { tgt, function, tgt_type, timeout, subset, preview_target, rollout }: Local,
) -> Result<(), Failure> {
    if preview_target {
        return list_target(&tgt, &tgt_type.name(), &function).await;
    }
    let mut body = match function.fun.contains(',').then(|| several(&function.fun, &function.arg)) {
        Some((names, lists)) => json!({"fun": names, "arg": lists}),
        None => function.body(),
    };
    body["tgt"] = if tgt_type.list { tgt.split([',', ' ']).filter(|id| !id.is_empty()).collect() } else { tgt.into() };
    body["tgt_type"] = tgt_type.name().into();
    body["timeout"] = timeout.into();
    body["subset"] = subset.into();
    rollout.add_to(&mut body)?;
    start("local", body, &function).await
}

async fn list_target(tgt: &str, tgt_type: &str, function: &Function) -> Result<(), Failure> {
    let gateway = Connection::new(&function.options)?;
    let mut minions = Vec::new();
    let masters = match &function.master {
        Some(names) => names.clone(),
        None => text(&gateway.get(&["me"]).await?["default_master"]),
    };
    for master in masters.split(',').map(str::trim) {
        let query =
            [("tgt", Some(tgt)), ("tgt_type", Some(tgt_type)), ("master", Some(master).filter(|name| *name != "*"))];
        let request = || gateway.request(reqwest::Method::GET, &["minions"]).query(&query).query(&[("limit", 1000)]);
        let last = gateway
            .each_page(request, |page| {
                minions.extend(page.into_iter().filter(|one| one["accepted"] == true).map(|mut one| one["id"].take()))
            })
            .await?;
        last["undecided"]
            .as_u64()
            .filter(|count| *count > 0)
            .inspect(|count| note!("and perhaps {count} more, whose grains are not known"));
    }
    match function.options.json {
        true => print_json(&minions.clone().into()),
        false => minions.iter().for_each(|id| print(&format!("- {}", text(id)))),
    }
    if minions.is_empty() { Err(Failure::usage("no minion matches the target")) } else { Ok(()) }
}

pub async fn ssh(Ssh { tgt, function, pcre, list, roster }: Ssh) -> Result<(), Failure> {
    let mut body = function.body();
    let tgt_type = if list {
        "list"
    } else if pcre {
        "pcre"
    } else {
        "glob"
    };
    body["tgt"] = tgt.into();
    body["tgt_type"] = tgt_type.into();
    body["roster"] = roster.into();
    start("ssh", body, &function).await
}

pub async fn on_master(client: &str, function: Function) -> Result<(), Failure> {
    start(client, function.body(), &function).await
}

async fn start(client: &str, mut body: Value, function: &Function) -> Result<(), Failure> {
    // Left out unless it is given, since an older gateway refuses the field.
    if let Some(names) = &function.master {
        body["master"] = if names.contains(',') {
            names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
        } else {
            names.as_str().into()
        };
    }
    function.metadata.iter().for_each(|labels| body["metadata"] = labels.clone().into());
    let gateway = Connection::new(&function.options)?;
    let follower = Follower { gateway: &gateway, format: &function.format, as_json: function.options.json };
    follower.start(gateway.post(&[client, "async"], &body), function.detach).await
}
