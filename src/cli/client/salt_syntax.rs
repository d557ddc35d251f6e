//! Targets and arguments, as the `salt` command takes them.

use serde_json::{Value, json};

use crate::{
    model::{Map, TargetType},
    salt::arguments,
};

#[derive(clap::Args, Debug)]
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
    pub fn tgt_type(&self) -> TargetType {
        let flags = [
            (self.pcre, TargetType::Pcre),
            (self.list, TargetType::List),
            (self.grain, TargetType::Grain),
            (self.grain_pcre, TargetType::GrainPcre),
            (self.pillar, TargetType::Pillar),
            (self.pillar_pcre, TargetType::PillarPcre),
            (self.ipcidr, TargetType::Ipcidr),
            (self.nodegroup, TargetType::Nodegroup),
            (self.range, TargetType::Range),
            (self.compound, TargetType::Compound),
        ];
        flags.into_iter().find_map(|(is_set, tgt_type)| is_set.then_some(tgt_type)).unwrap_or_default()
    }
}

/// The positional arguments, and the keywords.
pub fn read_arguments(words: &[String]) -> (Vec<Value>, Map) {
    arguments::parse(&words.iter().map(|word| word.as_str().into()).collect::<Vec<_>>())
}

/// `a.b,c.d` with its arguments, where a `,` by itself separates one function's from the next one's.
pub fn several(funs: &str, words: &[String]) -> (Vec<String>, Vec<Value>) {
    let names = Vec::from_iter(funs.split(',').map(str::to_owned));
    let with_keywords = |words| {
        let (mut arg, mut kwarg) = read_arguments(words);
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
