//! `saltgate jobs`.

use reqwest::Method;
use serde_json::Value;

use super::{
    approval,
    connection::{Connection, Options},
    exit,
    follow::{Follower, Job},
    outline::outline_request,
    output::{print, print_json, print_table, printable, text, words},
    past,
    received::Received,
    report::{Format, Report},
    signals::Signals,
    summary,
};
use crate::{
    api::{
        jobs::{JobOutline, JobsQuery, SummaryDocument},
        maintenance::PurgeDocument,
        page::{Limit, Page},
        rollouts::Decision,
    },
    cli::Failure,
    model::{Client, Functions, Jid, JobStatus, Map, MasterName, Origin, ResultStatus, Timestamp, rollout::Phase},
    salt::typed_call,
};

const MAX_CALL_CHARS: usize = 60;

#[derive(clap::Args, Debug)]
#[command(after_help = exit::HELP)]
pub struct Arguments {
    /// Show this job; the exit status tells how it went
    #[arg(conflicts_with = "Filter")]
    jid: Option<String>,

    /// Follow the job to its end
    #[arg(long, requires = "jid", conflicts_with_all = ["cancel", "pause", "reject", "purge"])]
    wait: bool,

    #[command(flatten)]
    verb: Verb,

    /// Why you approve or reject it
    #[arg(long, value_name = "TEXT", requires = "decision")]
    comment: Option<String>,

    /// List the jobs that wait for your approval
    #[arg(long, conflicts_with_all = ["jid", "Filter"])]
    approvals: bool,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args, Debug)]
#[group(multiple = false, requires = "jid")]
struct Verb {
    /// Stop the job
    #[arg(long)]
    cancel: bool,
    /// Let a rollout's running minions finish, and start no more
    #[arg(long)]
    pause: bool,
    /// Go on with a paused rollout
    #[arg(long)]
    resume: bool,
    /// Approve a job that waits for it, or confirm your own preview
    #[arg(long, groups = ["decision", "Verb"])]
    approve: bool,
    /// Reject it
    #[arg(long, groups = ["decision", "Verb"])]
    reject: bool,
    /// Start a new job on the minions where this one did not succeed
    #[arg(long)]
    retry: bool,
    /// Start a new job that runs this one's rollback on the minions that it was sent to
    #[arg(long)]
    rollback: bool,
    /// As an admin: have a rollout go on by your rights
    #[arg(long)]
    take_over: bool,
    /// As an admin: remove an ended job's arguments, returns and events for good
    #[arg(long)]
    purge: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Filters of the list")]
struct Filter {
    /// How many jobs, of the newest
    #[arg(short = 'n', long, default_value = "20")]
    limit: Limit,
    /// Older than this jid
    #[arg(long = "before", value_name = "JID")]
    cursor: Option<Jid>,
    /// With this status
    #[arg(long)]
    status: Option<JobStatus>,
    /// Of this function, or of those that match a glob
    #[arg(long)]
    fun: Option<String>,
    /// On this minion, or on one that matches a glob
    #[arg(long)]
    minion: Option<String>,
    /// Where that minion's own result is this; --status is the whole job's
    #[arg(long, requires = "minion")]
    result: Option<ResultStatus>,
    /// By this user
    #[arg(long)]
    user: Option<String>,
    /// On this master
    #[arg(long, value_name = "NAME")]
    master: Option<MasterName>,
    /// Of this client
    #[arg(long)]
    client: Option<Client>,
    /// Started there
    #[arg(long)]
    origin: Option<Origin>,
    /// Started at this time or later: a time, today, yesterday, or a time ago such as 2h
    #[arg(long, value_name = "WHEN", value_parser = past)]
    since: Option<Timestamp>,
    /// Started before this time
    #[arg(long, value_name = "WHEN", value_parser = past)]
    until: Option<Timestamp>,
    /// With exactly this in its metadata, such as ticket:CHG-1042
    #[arg(long, value_name = "KEY:VALUE")]
    metadata: Option<String>,
    /// With this text in an argument, in any letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Also the steps of rollouts, and the tries of their checks
    #[arg(long)]
    steps: bool,
    /// Started by this job, with its steps and the tries of its check
    #[arg(long, value_name = "JID")]
    parent: Option<Jid>,
}

impl Verb {
    /// The last segment of its path. `None` if no verb was given.
    fn route(&self) -> Option<&'static str> {
        let routes = [
            (self.cancel, "cancel"),
            (self.pause, "pause"),
            (self.resume, "resume"),
            (self.approve, "approve"),
            (self.reject, "reject"),
            (self.retry, "retry"),
            (self.rollback, "rollback"),
            (self.take_over, "take-over"),
        ];
        routes.into_iter().find_map(|(is_set, route)| is_set.then_some(route))
    }
}

impl From<Filter> for JobsQuery {
    fn from(filter: Filter) -> Self {
        let Filter {
            limit,
            cursor,
            status,
            fun,
            minion,
            result,
            user,
            master,
            client,
            origin,
            since,
            until,
            metadata,
            search,
            steps,
            parent,
        } = filter;
        Self {
            limit,
            cursor,
            status,
            fun,
            minion,
            result,
            user,
            master,
            client,
            origin,
            since,
            until,
            metadata,
            search,
            parent,
            steps: steps.then_some(true),
        }
    }
}

pub async fn run(
    Arguments { jid, wait, verb, comment, approvals, options, filter, format }: Arguments,
) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let Some(jid) = jid else {
        return if approvals {
            list_approvals(&gateway, options.json).await
        } else {
            list(&gateway, filter.into(), options.json).await
        };
    };
    if verb.purge {
        return purge(&gateway, &jid, options.json).await;
    }
    let follower = Follower { gateway: &gateway, format: &format, as_json: options.json };
    let route = verb.route();
    let decision = Decision { comment };
    let job: Job = match route {
        Some(route) if verb.retry || verb.rollback => {
            return follower.start(gateway.post(&["jobs", &jid, route], &decision), !wait).await;
        }
        Some(route) => gateway.post(&["jobs", &jid, route], &decision).await?,
        None => gateway.send(outline_request(&gateway, &jid)).await?,
    };
    if wait {
        return follower.follow(job, Signals::catch()?).await;
    }
    let is_look_up = route.is_none();
    let awaits_approval = job.outline.summary.phase == Some(Phase::AwaitingApproval);
    if options.json || verb.cancel || (is_look_up && !awaits_approval) {
        follower.show(&job, Report::new(&format, &job.outline.summary.fun)).await?;
    } else {
        if is_look_up {
            approval::print_request(&gateway, &job).await?;
        }
        summary::print_summary(&job.outline);
    }
    if !options.json {
        job.outline.steps.iter().for_each(summary::print_step);
    }
    if is_look_up { summary::outcome(&job.outline.summary) } else { Ok(()) }
}

async fn purge(gateway: &Connection, jid: &str, as_json: bool) -> Result<(), Failure> {
    let done: Received<PurgeDocument> = gateway.send(gateway.request(Method::DELETE, &["jobs", jid])).await?;
    if as_json {
        print_json(&done);
        return Ok(());
    }
    done.purged.iter().for_each(|jid| print(&format!("purged job {jid}")));
    for stack in &done.stacks {
        print(&format!("stack {} no longer has what it returned", text(stack)));
    }
    note!("The master's own job cache and earlier backups may still have it.");
    Ok(())
}

async fn list_approvals(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let page: Received<Page<JobOutline>> = gateway.get(&["approvals"]).await?;
    match as_json {
        true => print_json(&page),
        false => {
            print_list(page.items.iter().map(|job| &job.summary));
            page.items.iter().for_each(|job| approval::print_turn(&job.summary));
        }
    }
    Ok(())
}

/// A search may give a short page, so this goes on until it has the `limit`.
async fn list(gateway: &Connection, mut query: JobsQuery, as_json: bool) -> Result<(), Failure> {
    let wanted = query.limit.get();
    let mut found = Page::whole(Vec::new());
    loop {
        let page: Page<Received<SummaryDocument>> = gateway.query(&["jobs"], &query).await?;
        found.items.extend(page.items);
        found.next = page.next;
        let (Some(missing), Some(next)) = (Limit::new(wanted.saturating_sub(found.items.len())), &found.next) else {
            break;
        };
        query.limit = missing;
        query.cursor = Some(next.parse()?);
    }
    match as_json {
        true => print_json(&found),
        false => print_list(found.items.iter().map(|job| &**job)),
    }
    Ok(())
}

fn print_list<'a>(jobs: impl Iterator<Item = &'a SummaryDocument>) {
    let rows = jobs.map(|job| {
        let succeeded = format!("{}/{}", job.counts.succeeded, job.counts.total);
        let target = job.tgt.as_ref().map_or_else(|| job.client.to_string(), text);
        let purpose = job.purpose.map(|purpose| format!(" ({})", words(&purpose))).unwrap_or_default();
        [
            job.jid.to_string(),
            summary::status_of(job),
            succeeded,
            text(&job.user),
            call_of(&job.fun, &job.arg, &job.kwarg) + &purpose,
            target,
        ]
    });
    print_table(["JID", "STATUS", "OK", "USER", "FUNCTION", "TARGET"], rows.collect());
}

/// As it could have been typed, and cut to fit a column.
pub(super) fn call_of(fun: &Functions, arg: &[Value], kwarg: &Map) -> String {
    console::truncate_str(&printable(&typed_call(fun, arg, kwarg)), MAX_CALL_CHARS, "…").into_owned()
}
