//! The flags that make a call a rollout.

use serde_json::Value;

use super::salt_syntax::read_arguments;
use crate::{
    cli::Failure,
    config::parse_duration,
    model::{
        Timestamp,
        rollout::{After, Batches, Budget, Check, Period},
    },
    salt::arguments,
};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Rollouts")]
pub struct Flags {
    /// Run it on this many minions at a time: a count or a percentage. With commas, waves such as 1,10%,50%
    #[arg(short, long, visible_alias = "batch-size", value_name = "SIZE", value_parser = batch)]
    pub batch: Option<Batches>,

    /// Wait this long between waves, such as 30 or 5m
    #[arg(long, value_name = "TIME", value_parser = period)]
    pub batch_wait: Option<Period>,

    /// Start no further minion once more than this many have failed: a count or a percentage
    #[arg(long, value_name = "N", value_parser = |text: &str| Budget::try_from(Value::from(text)))]
    max_failures: Option<Budget>,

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
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "check", value_parser = period)]
    check_timeout: Period,

    /// What must have happened before the check counts [default: reboot with system.reboot, else job]
    #[arg(long, value_name = "WHAT", requires = "check")]
    check_after: Option<After>,

    /// Minions that this compound target means go first; repeat it for those that go next
    #[arg(long, value_name = "TARGET")]
    pub order: Vec<String>,

    /// Never work on two minions at once that have the same value of this grain
    #[arg(long, value_name = "GRAIN")]
    pub one_per: Option<String>,

    /// A minion that is away gets the job if it is back within this time
    #[arg(long, value_name = "TIME", value_parser = period)]
    pub deliver_within: Option<Period>,

    /// Start no minion before this: a time, or a time from now such as 2h
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub not_before: Option<Timestamp>,

    /// Start no minion after this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub not_after: Option<Timestamp>,

    /// For a state run: show what it would change, and go on once that is approved
    #[arg(long)]
    pub preview: bool,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let from_now = || parse_duration(text).ok().map(|duration| Timestamp::now() + duration);
    text.parse()
        .ok()
        .or_else(from_now)
        .ok_or("write a time such as 2030-01-31T22:00:00+01:00, or one from now such as 2h")
}

fn period(text: &str) -> Result<Period, &'static str> {
    let with_unit = || parse_duration(text).ok().map(|duration| duration.as_secs_f64());
    text.parse().ok().or_else(with_unit).ok_or("write seconds, or a time such as 5m")?.try_into()
}

fn batch(text: &str) -> Result<Batches, String> {
    match text.contains(',') {
        true => Value::from_iter(text.split(',').filter(|size| !size.is_empty())).try_into(),
        false => Value::from(text).try_into(),
    }
}

impl Flags {
    pub fn max_failures(&self) -> Option<Budget> {
        self.max_failures.or(self.failhard.then_some(Budget::Count(0)))
    }

    pub fn check(&self) -> Result<Option<Box<Check>>, Failure> {
        let Some(line) = &self.check else { return Ok(None) };
        let words = shlex::split(line).unwrap_or_default();
        let wrong = || Failure::usage("--check: write a function and its arguments, and close each quote");
        let (fun, rest) = words.split_first().ok_or_else(wrong)?;
        let (arg, kwarg) = read_arguments(rest);
        let expect = self.check_expect.as_deref().map(arguments::yamlify);
        Ok(Some(Box::new(Check {
            fun: fun.clone(),
            arg,
            kwarg,
            expect,
            timeout: self.check_timeout,
            after: self.check_after,
        })))
    }
}
