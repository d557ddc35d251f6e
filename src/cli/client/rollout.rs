//! The flags that make a call a rollout, and the plan that an approver reads.

use std::io::IsTerminal;

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Failure,
    connection::Connection,
    output::{block, print, printable, text},
};
use crate::{
    config::parse_duration,
    model::{Timestamp, rollout::After},
    salt::arguments,
};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Rollouts")]
pub struct Flags {
    /// Run it on this many minions at a time: a count or a percentage. With commas, waves such as 1,10%,50%
    #[arg(short, long, visible_alias = "batch-size", value_name = "SIZE")]
    batch: Option<String>,

    /// Wait this long between waves, such as 30 or 5m
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    batch_wait: Option<f64>,

    /// Start no further minion once more than this many have failed: a count or a percentage
    #[arg(long, value_name = "N")]
    max_failures: Option<String>,

    /// The same as --max-failures 0
    #[arg(long, conflicts_with = "max_failures")]
    failhard: bool,

    /// A minion is done only once this passes: a function and its arguments, such as 'service.status nginx'
    #[arg(long, value_name = "CALL")]
    check: Option<String>,

    /// What the check must return, read as YAML
    #[arg(long, value_name = "VALUE", requires = "check", allow_negative_numbers = true)]
    check_expect: Option<String>,

    /// How long a minion has to pass its check
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "check", value_parser = seconds)]
    check_timeout: f64,

    /// What must have happened before the check counts [default: reboot with system.reboot, else job]
    #[arg(long, value_name = "WHAT", requires = "check")]
    check_after: Option<After>,

    /// A minion that is away gets the job if it is back within this time
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    deliver_within: Option<f64>,

    /// Start no minion before this: a time, or a time from now such as 2h
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    not_before: Option<Timestamp>,

    /// Start no minion after this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    not_after: Option<Timestamp>,

    /// For a state run: show what it would change, and go on once that is approved
    #[arg(long)]
    preview: bool,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let with_unit = || parse_duration(text).ok().map(|duration| duration.as_secs_f64());
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite())
        .or_else(with_unit)
        .ok_or("write seconds, or a time such as 5m")
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let from_now = || parse_duration(text).ok().map(|duration| Timestamp::now() + duration);
    text.parse()
        .ok()
        .or_else(from_now)
        .ok_or("write a time such as 2030-01-31T22:00:00+01:00, or one from now such as 2h")
}

impl Flags {
    /// Only those that are given, since an older gateway refuses the others.
    pub fn add_to(self, body: &mut Value) -> Result<(), Failure> {
        let waves = |sizes: String| match sizes.contains(',') {
            true => sizes.split(',').filter(|size| !size.is_empty()).collect(),
            false => Value::from(sizes),
        };
        let check = |line: String| {
            let words = shlex::split(&line).unwrap_or_default();
            let wrong = || Failure::usage("--check: write a function and its arguments, and close each quote");
            let (fun, rest) = words.split_first().ok_or_else(wrong)?;
            let (arg, kwarg) = super::call::read(rest);
            let mut check = json!({"fun": fun, "arg": arg, "kwarg": kwarg, "timeout": self.check_timeout, "after": self.check_after});
            if let Some(expect) = &self.check_expect {
                check["expect"] = arguments::yamlify(expect);
            }
            Ok::<_, Failure>(check)
        };
        let fields = [
            ("batch", json!(self.batch.map(waves))),
            ("batch_wait", json!(self.batch_wait)),
            ("max_failures", json!(self.max_failures.or(self.failhard.then(|| "0".into())))),
            ("check", json!(self.check.map(check).transpose()?)),
            ("deliver_within", json!(self.deliver_within)),
            ("not_before", json!(self.not_before)),
            ("not_after", json!(self.not_after)),
            ("preview", json!(self.preview.then_some(true))),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| body[name] = value);
        Ok(())
    }
}

/// What an approver decides on: the call, its minions and its plans.
pub async fn print_request(gateway: &Connection, job: &Value) -> Result<(), Failure> {
    let jid = text(&job["jid"]);
    let mut call = job.as_object().cloned().unwrap_or_default();
    let is_set = |value: &Value| !value.is_null() && *value != json!([]) && *value != json!({});
    let of_job = [
        "jid",
        "origin",
        "rollout",
        "status",
        "phase",
        "started_at",
        "ended_at",
        "counts",
        "steps",
        "results",
        "masters",
    ];
    call.retain(|name, value| is_set(value) && !of_job.contains(&name.as_str()));
    print(&format!("job {jid} asks for:\n{}", block(&call.into())));
    if job["preview"] != true {
        let rollout = gateway.get(&["jobs", &jid, "rollout"]).await?;
        let waiting = rollout["groups"].as_array().into_iter().flatten().filter(|group| group["stage"] != "skipped");
        waiting.for_each(|group| print(&format!("on {}", minions_of(group))));
        return Ok(());
    }
    let print_all = |plans: Vec<Value>| {
        plans.iter().for_each(|plan| print(&super::states::plan(&minions_of(plan), &plan["states"])))
    };
    gateway.each_page(|| gateway.request(Method::GET, &["jobs", &jid, "plan"]), print_all).await.map(drop)
}

fn minions_of(group: &Value) -> String {
    let named = Vec::from_iter(group["minions"].as_array().into_iter().flatten().filter_map(Value::as_str));
    super::output::some_names(&named, group["count"].as_u64().unwrap_or_default() as usize)
}

/// Asks the requester about their own preview, if there is a person to ask. Tells whether the job is worth following.
pub async fn confirm(gateway: &Connection, job: &Value) -> Result<bool, Failure> {
    let jid = text(&job["jid"]);
    if let Some(approvals) = job.get("approvals") {
        let rule = text(&approvals["rule"]);
        let needed = &approvals["needed"];
        note!("the rule {rule} has it wait for approval by {needed}: saltgate jobs {jid} --approve");
        return Ok(true);
    } else if !std::io::stdin().is_terminal() || gateway.get(&["jobs", &jid, "rollout"]).await?["may_approve"] != true {
        note!("nothing has changed yet; its requester goes on with: saltgate jobs {} --approve", printable(&jid));
        return Ok(false);
    }
    crate::cli::stdio::write_note("Make these changes? [y/N] ");
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    let verb = if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) { "approve" } else { "reject" };
    gateway.post(&["jobs", &jid, verb], &json!({})).await.map(|_| true)
}
