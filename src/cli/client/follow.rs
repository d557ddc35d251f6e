//! Follows a job to its end, and shows how it went.

use reqwest::Method;
use serde::Deserialize;

use super::{
    approval,
    connection::Connection,
    events,
    exit::STILL_RUNNING,
    outline::outline_request,
    output::{print, print_json, printable, progress, words},
    progress_lines::{state_line, step_line},
    received::Received,
    report::{Format, Report},
    signals::Signals,
    summary,
    turns::Turns,
    waits,
};
use crate::{
    api::{
        jobs::{JobOrOutline, JobOutline, SummaryDocument},
        results::{NamedResult, ResultDocument},
        rollouts::PhaseChange,
        session::Identity,
    },
    cli::Failure,
    model::{
        Jid, JobStatus, Note, RawEvent, ResultStatus, Return, Timestamp,
        rollout::{Phase, StepKind},
    },
    salt::{JobTag, progress_in},
};

/// How many failures are named as they come, where the results are printed at the end.
const MAX_TOLD: usize = 10;

pub type Job = Received<JobOrOutline>;

pub struct Follower<'a> {
    pub gateway: &'a Connection,
    pub format: &'a Format,
    pub as_json: bool,
}

impl Follower<'_> {
    /// Starts a job, and follows it unless it is to `detach`.
    pub async fn start(&self, start: impl Future<Output = Result<Job, Failure>>, detach: bool) -> Result<(), Failure> {
        let mut signals = Signals::catch()?;
        let (job, caught) = signals.hold(start).await?;
        if let Some(status) = caught {
            return Err(self.interrupted(&job.outline.summary.jid, status, &mut signals).await);
        }
        match (detach, self.as_json) {
            (false, _) => return self.follow(job, signals).await,
            (true, true) => print_json(&job),
            (true, false) => print(job.outline.summary.jid.as_str()),
        }
        Ok(())
    }

    /// Prints each return as it comes, and then how the job ended.
    pub async fn follow(&self, job: Job, mut signals: Signals) -> Result<(), Failure> {
        let jid = job.outline.summary.jid.clone();
        tokio::select! {
            outcome = self.to_end(job) => outcome,
            status = signals.next() => Err(self.interrupted(&jid, status, &mut signals).await),
        }
    }

    async fn to_end(&self, mut job: Job) -> Result<(), Failure> {
        let mut report = Report::new(self.format, &job.outline.summary.fun);
        let mut has_asked = false;
        while job.outline.summary.status == JobStatus::Running {
            if job.outline.summary.phase == Some(Phase::AwaitingApproval) && !has_asked {
                has_asked = true;
                self.ask_for_approval(&job).await?;
            }
            job = self.watch(&job.outline, &mut report, !has_asked).await?;
        }
        self.show(&job, report).await?;
        summary::outcome(&job.outline.summary)
    }

    /// Fails where nobody is there to decide, so that the command does not wait in vain.
    async fn ask_for_approval(&self, job: &Job) -> Result<(), Failure> {
        if job.outline.summary.options.rollout.preview && !self.as_json {
            approval::print_request(self.gateway, job).await?;
        }
        if approval::confirm(self.gateway, &job.outline.summary).await? {
            return Ok(());
        }
        if self.as_json {
            print_json(job);
        }
        Err(Failure::new("").with_status(STILL_RUNNING))
    }

    /// Gives the job once it has ended, or with `until_asked` once its preview waits for an approval.
    async fn watch(&self, job: &JobOutline, report: &mut Report, until_asked: bool) -> Result<Job, Failure> {
        let jid = &job.summary.jid;
        let is_quiet = self.as_json || report.is_quiet();
        let title = |phase: Option<Phase>| format!("job {jid} {}", phase.as_ref().map(words).unwrap_or_default());
        let bar = progress(job.summary.counts.total as u64, title(job.summary.phase));
        // With several masters, a return's event lacks the name that its result has in the job. With a check, a
        // return is not the verdict yet. In both cases the results are printed at the end.
        let prints_returns =
            !is_quiet && report.is_live() && job.masters.is_empty() && !job.summary.options.rollout.awaits_verdict();
        // These go to standard error, so `--json` has them too.
        let prints_progress = !report.is_quiet();
        let phase_tag = Note::tag(jid, Note::PHASE);
        let asked = tokio::sync::Notify::new();
        let mut told = 0;
        let on_event = |RawEvent { tag, data }| {
            if let Some((minion, at)) = progress_in(&tag, &data) {
                bar.set_message(format!("job {jid}, {} at state {} of {}", printable(minion), at.done, at.total));
                // On a terminal the bar says it.
                if prints_progress
                    && bar.is_hidden()
                    && let Some(line) = state_line(&tag, &data)
                {
                    note!("{line}");
                }
            } else if let Some(line) = step_line(jid, &tag, &data) {
                if prints_progress {
                    bar.suspend(|| note!("{line}"));
                }
            } else if tag == phase_tag
                && let Ok(change) = PhaseChange::deserialize(&data)
            {
                bar.set_message(title(change.phase));
                if change.phase == Some(Phase::AwaitingApproval) {
                    asked.notify_one();
                }
                if change.step.step == StepKind::RollingBack && prints_progress {
                    bar.suspend(|| note!("job {jid} is rolling back: more minions have failed than it allows"));
                } else if !is_quiet {
                    bar.suspend(|| summary::print_step(&change.step));
                }
            } else if let Some(answer) = JobTag::parse(&tag).and_then(|tag| tag.answer(&data, Timestamp::default())) {
                bar.inc(1);
                // A provisional return may be trimmed. The finished job has the whole one.
                if prints_returns && !answer.provisional {
                    bar.suspend(|| report.add(&answer.minion, &result_of(&answer), None));
                } else if !answer.success && told < MAX_TOLD && !bar.is_hidden() {
                    told += 1;
                    bar.println(format!("{} has failed", printable(&answer.minion)));
                }
            }
        };
        let path = ["jobs", jid.as_str()];
        let look_up = || outline_request(self.gateway, jid.as_str());
        let has_ended = |job: &Job| job.outline.summary.status != JobStatus::Running;
        let is_previewing = job.summary.phase == Some(Phase::Previewing);
        tokio::select! {
            ended = events::follow(self.gateway, &path, None, on_event, look_up, has_ended) => ended,
            () = asked.notified(), if until_asked && is_previewing => self.gateway.send(look_up()).await,
            never = waits::tell(self.gateway, jid, &bar), if prints_progress && job.summary.rollout => match never {},
        }
    }

    /// Prints the results that `report` has not had yet, and the job's summary.
    pub async fn show(&self, job: &Job, mut report: Report) -> Result<(), Failure> {
        let gateway = self.gateway;
        let jid = job.outline.summary.jid.as_str();
        let is_quiet = report.is_quiet();
        let has_all = job.outline.summary.counts.total == report.count() && !Turns::may_be_in(&job.outline);
        let mut turns = Turns::default();
        match (&job.results, self.as_json) {
            (Some(_), true) => print_json(job),
            (None, true) => gateway.print(gateway.request(Method::GET, &["jobs", jid])).await.map(|()| print(""))?,
            _ if is_quiet || has_all => {}
            (Some(results), false) => {
                for (minion, result) in results {
                    report.add(minion, result, None);
                    turns.add(minion, result);
                }
            }
            (None, false) => {
                // Without their unchanged states, many returns make a small page.
                let short = report.counts_unchanged().then_some([("unchanged", "false"), ("limit", "1000")]);
                let request = || {
                    gateway
                        .request(Method::GET, &["jobs", jid, "results"])
                        .query(short.as_ref().map_or(&[][..], |own| own))
                };
                let add_all = |page: Vec<NamedResult>| {
                    for own in page {
                        report.add(&own.minion, &own.result, own.unchanged);
                        turns.add(&own.minion, &own.result);
                    }
                };
                gateway.each_page(request, add_all).await?;
            }
        }
        if !self.as_json && !is_quiet {
            report.finish();
            turns.print();
            summary::print_summary(&job.outline);
        }
        Ok(())
    }

    /// Says what becomes of the job, and how to go on with it.
    async fn interrupted(&self, jid: &Jid, status: u8, signals: &mut Signals) -> Failure {
        note!("\ninterrupted while following job {jid}");
        let job = tokio::select! {
            job = self.pause_if_own(jid) => Some(job),
            _ = signals.next() => None,
        };
        let (now, flag) = match job {
            Some(Ok(job)) if job.status != JobStatus::Running => (format!("it has ended, and {}", job.status), ""),
            Some(Ok(SummaryDocument { phase: Some(Phase::Paused), .. })) => {
                ("it is paused: the minions at work finish, and no other starts".into(), " --resume")
            }
            Some(Ok(SummaryDocument { phase: Some(Phase::Previewing | Phase::AwaitingApproval), .. })) => {
                ("it starts once it is approved".into(), " --wait")
            }
            Some(Err(failure)) => {
                (format!("it may go on, and was not paused: {}", printable(&failure.to_string())), " --wait")
            }
            Some(Ok(_)) | None => ("it goes on".into(), " --wait"),
        };
        let cancel = if flag.is_empty() { String::new() } else { format!("\n  saltgate jobs {jid} --cancel") };
        Failure::new(format!("{now}\n  saltgate jobs {jid}{flag}{cancel}")).with_status(status)
    }

    /// One's own rollout is paused, as `salt -b` stops with its command.
    async fn pause_if_own(&self, jid: &Jid) -> Result<SummaryDocument, Failure> {
        let gateway = self.gateway;
        let (job, me): (SummaryDocument, Identity) =
            tokio::try_join!(gateway.send(outline_request(gateway, jid.as_str())), gateway.get(&["me"]))?;
        let is_own = job.user == Some(me.user) && job.eauth == Some(me.eauth);
        if is_own && matches!(job.phase, Some(Phase::Active | Phase::Scheduled)) {
            return gateway.send(gateway.request(Method::POST, &["jobs", jid.as_str(), "pause"])).await;
        }
        Ok(job)
    }
}

/// A return from the stream, as the job will show it.
fn result_of(answer: &Return) -> ResultDocument {
    ResultDocument {
        status: if answer.success { ResultStatus::Succeeded } else { ResultStatus::Failed },
        reason: answer.failure().map(|failure| failure.reason.words().into()),
        value: Some(answer.value.clone()),
        retcode: Some(answer.retcode),
        ended_at: None,
        progress: None,
        decided_by: None,
        turn: Default::default(),
        master: None,
    }
}
