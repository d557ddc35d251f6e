//! `saltgate local`, `runner` and `wheel`.

use serde_json::{Value, json};

use super::{
    Failure,
    connection::{Connection, Options},
    jobs,
    output::{print, print_json, text},
};
use crate::model::{Map, arguments};

#[derive(clap::Args, Debug)]
#[command(after_help = "Exit status: 0 succeeded, 1 failed or cancelled, 2 wrong or refused, 3 no answer.")]
pub struct Function {
    /// The function; for `local`, several are joined by commas, and a lone comma parts their arguments
    fun: String,

    /// Its arguments, read as YAML; NAME=VALUE is a keyword
    #[arg(allow_negative_numbers = true)]
    arg: Vec<String>,

    /// Print the jid, and do not wait
    #[arg(long = "async")]
    detach: bool,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Debug)]
pub struct Local {
    /// The minions: a glob, unless a flag says otherwise
    tgt: String,

    #[command(flatten)]
    function: Function,

    #[command(flatten)]
    tgt_type: TargetFlags,

    /// How long until silent minions are asked whether they still work
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<f64>,

    /// Run it on this many minions at a time: a count or a percentage
    #[arg(short, long, visible_alias = "batch-size", value_name = "SIZE")]
    batch: Option<String>,

    /// Run it on this many minions, picked by chance
    #[arg(long, value_name = "N")]
    subset: Option<u32>,
}

#[derive(clap::Args, Debug)]
#[group(multiple = false)]
struct TargetFlags {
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
    fn name(&self) -> &'static str {
        let flags = [
            (self.pcre, "pcre"),
            (self.list, "list"),
            (self.grain, "grain"),
            (self.grain_pcre, "grain_pcre"),
            (self.pillar, "pillar"),
            (self.pillar_pcre, "pillar_pcre"),
            (self.ipcidr, "ipcidr"),
            (self.nodegroup, "nodegroup"),
            (self.range, "range"),
            (self.compound, "compound"),
        ];
        flags.into_iter().find(|(is_set, _)| *is_set).map_or("glob", |(_, name)| name)
    }
}

fn read(words: &[String]) -> (Vec<Value>, Map) {
    arguments::parse(&words.iter().map(|word| word.as_str().into()).collect::<Vec<_>>())
}

impl Function {
    fn body(&self) -> Value {
        let (arg, kwarg) = read(&self.arg);
        json!({"fun": self.fun, "arg": arg, "kwarg": kwarg})
    }

    fn body_of_several(&self) -> Value {
        let names: Vec<_> = self.fun.split(',').collect();
        let with_keywords = |words| {
            let (mut arg, mut kwarg) = read(words);
            if !kwarg.is_empty() {
                kwarg.insert("__kwarg__".into(), true.into());
                arg.push(kwarg.into());
            }
            arg
        };
        let mut lists: Vec<_> = self.arg.split(|word| word == ",").map(with_keywords).collect();
        lists.resize(lists.len().max(names.len()), Vec::new());
        json!({"fun": names, "arg": lists})
    }
}

pub async fn local(Local { tgt, function, tgt_type, timeout, batch, subset }: Local) -> Result<(), Failure> {
    let mut body = if function.fun.contains(',') { function.body_of_several() } else { function.body() };
    body["tgt"] = if tgt_type.list { tgt.split([',', ' ']).filter(|id| !id.is_empty()).collect() } else { tgt.into() };
    body["tgt_type"] = tgt_type.name().into();
    (body["timeout"], body["batch"], body["subset"]) = (timeout.into(), batch.into(), subset.into());
    start("local", &body, &function).await
}

pub async fn on_master(client: &str, function: Function) -> Result<(), Failure> {
    start(client, &function.body(), &function).await
}

async fn start(client: &str, body: &Value, function: &Function) -> Result<(), Failure> {
    let gateway = Connection::new(&function.options)?;
    let job = gateway.post(&[client, "async"], body).await?;
    match (function.detach, function.options.json) {
        (false, as_json) => return jobs::follow(&gateway, job, as_json).await,
        (true, true) => print_json(&job),
        (true, false) => print(&text(&job["jid"])),
    }
    Ok(())
}
