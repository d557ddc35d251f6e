//! Follows a job to its end, and shows how it went.

use std::cell::RefCell;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    Failure,
    connection::Connection,
    output::{print, print_json, printable, progress, text},
    report::{Format, Report},
    rollout,
};
use crate::{
    model::Timestamp,
    salt::{JobTag, progress_in},
};

/// The exit status for a job that has no verdict yet.
const STILL_RUNNING: u8 = 4;
/// How many failures are named as they come, where the results are printed at the end.
const MAX_TOLD: usize = 10;

/// SIGINT and SIGTERM. Once this is made they are held, so that one during a call's start does not lose its jid.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> Result<Self, Failure> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Gives the exit status that a shell has for the signal.
    async fn next(&mut self) -> u8 {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    }

    /// Waits for the reply that names a job. Only a second signal gives that up.
    pub async fn hold(
        &mut self,
        start: impl Future<Output = Result<Value, Failure>>,
    ) -> Result<(Value, Option<u8>), Failure> {
        let mut start = std::pin::pin!(start);
        let mut caught = None;
        loop {
            tokio::select! {
                job = &mut start => return Ok((job?, caught)),
                status = self.next() => match caught.replace(status) {
                    None => note!("waiting to learn whether the job has started; interrupt again to give up"),
                    Some(_) => return Err(Failure::new("the job may have started: see `saltgate jobs`").with_status(status)),
                },
            }
        }
    }
}

pub struct Follower<'a> {
    pub gateway: &'a Connection,
    pub format: &'a Format,
    pub as_json: bool,
}

impl Follower<'_> {
    /// Starts a job, and follows it unless it is to `detach`.
    pub async fn start(
        &self,
        start: impl Future<Output = Result<Value, Failure>>,
        detach: bool,
    ) -> Result<(), Failure> {
        let mut signals = Signals::catch()?;
        let (job, caught) = signals.hold(start).await?;
        if let Some(status) = caught {
            return Err(self.interrupted(&text(&job["jid"]), status, &mut signals).await);
        }
        match (detach, self.as_json) {
            (false, _) => return self.follow(job, signals).await,
            (true, true) => print_json(&job),
            (true, false) => print(&text(&job["jid"])),
        }
        Ok(())
    }

    /// Prints each return as it comes, and then how the job ended.
    pub async fn follow(&self, job: Value, mut signals: Signals) -> Result<(), Failure> {
        let jid = text(&job["jid"]);
        tokio::select! {
            outcome = self.to_end(job) => outcome,
            status = signals.next() => Err(self.interrupted(&jid, status, &mut signals).await),
        }
    }

    async fn to_end(&self, mut job: Value) -> Result<(), Failure> {
        let report = RefCell::new(Report::new(self.format, &job));
        let mut has_asked = false;
        while job["status"] == "running" {
            if job["phase"] == "awaiting_approval" && !std::mem::replace(&mut has_asked, true) {
                if job["preview"] == true && !self.as_json {
                    rollout::print_request(self.gateway, &job).await?;
                }
                if !rollout::confirm(self.gateway, &job).await? {
                    self.as_json.then(|| print_json(&job));
                    return Err(Failure::new("").with_status(STILL_RUNNING));
                }
            }
            job = self.watch(&job, &report, !has_asked).await?;
        }
        self.show(&job, report.into_inner()).await?;
        outcome(&job)
    }

    /// Gives the job once it has ended, or with `until_asked` once it waits for an approval.
    async fn watch(&self, job: &Value, report: &RefCell<Report>, until_asked: bool) -> Result<Value, Failure> {
        let jid = text(&job["jid"]);
        let is_quiet = self.as_json || report.borrow().is_quiet();
        let title = |phase: &Value| format!("job {jid} {}", phase.as_str().unwrap_or_default().replace('_', " "));
        let bar = progress(job["counts"]["total"].as_u64().unwrap_or(1), title(&job["phase"]));
        // On several masters, only the job tells under which name a return stands. Under a check, a return is no verdict.
        let is_verdict = ["masters", "check", "reboot_within"].iter().all(|field| job.get(field).is_none());
        let asked = tokio::sync::Notify::new();
        let mut told = 0;
        let on_event = |tag: &str, data: &Value| {
            if let Some((minion, at)) = progress_in(tag, data) {
                bar.set_message(format!("job {jid}, {} at state {} of {}", printable(minion), at.done, at.total));
            } else if tag == format!("saltgate/job/{jid}/phase") {
                bar.set_message(title(&data["phase"]));
                (data["phase"] == "awaiting_approval").then(|| asked.notify_one());
                (!is_quiet).then(|| bar.suspend(|| note!("{}", step_words(data))));
            }
            let Some(answer) = JobTag::parse(tag).and_then(|tag| tag.answer(data, Timestamp::default())) else {
                return;
            };
            bar.inc(1);
            // A trimmed return is whole in the finished job.
            if !is_quiet && is_verdict && !answer.provisional && report.borrow().is_live() {
                let status = if answer.success { "succeeded" } else { "failed" };
                let mut result = json!({"status": status, "return": data["return"], "retcode": answer.retcode});
                answer.failure().inspect(|failure| result["reason"] = failure.reason.words().into());
                bar.suspend(|| report.borrow_mut().add(&answer.minion, &result));
            } else if !answer.success && told < MAX_TOLD && !bar.is_hidden() {
                told += 1;
                bar.println(format!("{} has failed", printable(&answer.minion)));
            }
        };
        let path = ["jobs", jid.as_str()];
        tokio::select! {
            ended = self.gateway.follow(&path, String::new(), on_event, |job| job["status"] != "running") => ended,
            () = asked.notified(), if until_asked && job["phase"] == "previewing" => outline(self.gateway, &jid).await,
        }
    }

    /// The results of a job that came without them are read a page at a time.
    pub async fn show(&self, job: &Value, mut report: Report) -> Result<(), Failure> {
        let gateway = self.gateway;
        let jid = text(&job["jid"]);
        let is_quiet = report.is_quiet();
        match (job["results"].as_object(), self.as_json) {
            (Some(_), true) => print_json(job),
            (None, true) => gateway.print(gateway.request(Method::GET, &["jobs", &jid])).await.map(|()| print(""))?,
            _ if is_quiet || job["counts"]["total"] == report.count() => {}
            (Some(results), false) => results.iter().for_each(|(minion, result)| report.add(minion, result)),
            (None, false) => {
                let add_all = |results: Vec<Value>| {
                    results.iter().for_each(|result| report.add(result["minion"].as_str().unwrap_or_default(), result));
                };
                gateway.each_page(|| gateway.request(Method::GET, &["jobs", &jid, "results"]), add_all).await?;
            }
        }
        if !self.as_json && !is_quiet {
            report.finish();
            print_summary(job);
        }
        Ok(())
    }

    /// Says what goes on. One's own rollout is paused, as `salt -b` stops with its command.
    async fn interrupted(&self, jid: &str, status: u8, signals: &mut Signals) -> Failure {
        let gateway = self.gateway;
        let pause = async {
            let (job, me) = tokio::try_join!(outline(gateway, jid), gateway.get(&["me"]))?;
            let is_own = (&job["user"], &job["eauth"]) == (&me["user"], &me["eauth"]);
            match is_own && (job["phase"] == "active" || job["phase"] == "scheduled") {
                true => gateway.post(&["jobs", jid, "pause"], &json!({})).await,
                false => Ok(job),
            }
        };
        note!("\ninterrupted while following job {jid}");
        let job = tokio::select! {
            job = pause => job.unwrap_or_else(|failure| json!({"status": "running", "error": failure.to_string()})),
            _ = signals.next() => json!({"status": "running"}),
        };
        let (now, flag) = match job["phase"].as_str() {
            _ if job["status"] != "running" => (format!("it has ended, and {}", text(&job["status"])), ""),
            Some("paused") => ("it is paused: the minions at work finish, and no other starts".into(), " --resume"),
            Some("previewing" | "awaiting_approval") => ("it starts once it is approved".into(), " --wait"),
            _ if job["error"].is_string() => {
                (format!("it may go on, and was not paused: {}", text(&job["error"])), " --wait")
            }
            _ => ("it goes on".into(), " --wait"),
        };
        let cancel = if flag.is_empty() { String::new() } else { format!("\n  saltgate jobs {jid} --cancel") };
        Failure::new(format!("{now}\n  saltgate jobs {jid}{flag}{cancel}")).with_status(status)
    }
}

/// A job without its results.
pub async fn outline(gateway: &Connection, jid: &str) -> Result<Value, Failure> {
    gateway.send(gateway.request(Method::GET, &["jobs", jid]).query(&[("results", false)])).await
}

fn step_words(step: &Value) -> String {
    let by = step.get("by").map(|by| format!(" by {}:{}", text(&by["eauth"]), text(&by["name"])));
    let comment = step.get("comment").map(|comment| format!(": {}", text(comment)));
    format!("{}{} at {}{}", text(&step["step"]), by.unwrap_or_default(), text(&step["at"]), comment.unwrap_or_default())
}

pub fn print_summary(job: &Value) {
    let counts =
        job["counts"].as_object().into_iter().flatten().filter(|(status, count)| *status != "total" && **count != 0);
    let counts: Vec<_> = counts.map(|(status, count)| format!("{count} {}", status.replace('_', " "))).collect();
    note!("job {} {}: {}", text(&job["jid"]), status_of(job), counts.join(", "));
    for (master, part) in job["masters"].as_object().into_iter().flatten() {
        let reason = part.get("reason").map(|reason| format!(": {}", text(reason))).unwrap_or_default();
        note!("master {}: {}{reason}", printable(master), text(&part["status"]).replace('_', " "));
    }
    for (field, label) in
        [("reason", ""), ("parent", "started by job "), ("retry_of", "a retry of job "), ("children", "started jobs ")]
    {
        job.get(field).into_iter().for_each(|value| note!("{label}{}", text(value)));
    }
}

pub fn print_steps(job: &Value) {
    job["steps"].as_array().into_iter().flatten().for_each(|step| note!("{}", step_words(step)));
}

/// A rollout's phase says more than `running`.
pub fn status_of(job: &Value) -> String {
    text(job.get("phase").filter(|phase| *phase != "active").unwrap_or(&job["status"])).replace('_', " ")
}

pub fn outcome(job: &Value) -> Result<(), Failure> {
    match job["status"].as_str() {
        Some("succeeded") => Ok(()),
        Some("running") => Err(Failure::new("").with_status(STILL_RUNNING)),
        _ => Err(Failure::new("")),
    }
}
