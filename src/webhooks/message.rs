//! What a webhook says of an event. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::{
    identity::Principal,
    model::{
        Event, Jid, Job, JobStatus, MasterName, Owner, ResultStatus, Timestamp,
        rollout::{Phase, Step, StepKind},
    },
};

/// An event with more data is sent without it.
const MAX_DATA_BYTES: usize = 1 << 20;
const MAX_QUOTED_CHARS: usize = 160;
const MAX_FIELDS: usize = 6;
const NAMES_SHOWN: usize = 3;
/// The bundle of changes in presence, which name no job.
const PRESENCE: &str = "presence";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = WebhookFormat)]
pub enum Format {
    /// `{type, timestamp, tag, data, master}`.
    #[default]
    Event,
    /// `{text}`, for Slack and Mattermost.
    Text,
}

/// What waits in the outbox.
#[derive(Serialize, Deserialize)]
pub struct Message {
    /// The event's owner and master, which decide who may see it.
    pub owner: Option<Owner>,
    pub master: MasterName,
    pub content: Content,
}

impl Message {
    pub fn is_visible_to(&self, saver: &Principal) -> bool {
        saver.sees(saver.owns(self.owner.as_ref(), Timestamp::now()), &self.master)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Body(String),
    /// A part of a bundle: a minion's new state, or else some event of a job.
    Share {
        minion: Option<String>,
        state: Option<String>,
    },
    /// The event lacks the call, so this is put into words when it is sent.
    Approval(ApprovalStep),
}

/// A request for an approval, or a decision on one.
#[derive(Serialize, Deserialize)]
pub struct ApprovalStep {
    pub jid: Jid,
    /// Where the job is after the step.
    pub phase: Option<Phase>,
    #[serde(flatten)]
    pub step: Step,
}

impl ApprovalStep {
    /// `None` for any other step of a rollout.
    fn read(data: &Value) -> Option<Self> {
        Self::deserialize(data).ok().filter(|own| match own.step.step {
            StepKind::Requested | StepKind::Previewed => own.phase == Some(Phase::AwaitingApproval),
            kind => matches!(kind, StepKind::Approved | StepKind::Rejected),
        })
    }
}

/// Writes messages, with links to the console.
#[derive(Clone)]
pub struct Console {
    pub url: Url,
}

impl Console {
    fn link(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("ui").extend(path);
        }
        url
    }

    pub fn body(&self, line: &str, path: &[&str]) -> String {
        // A chat would take these for the end of the link, or for a mention.
        let link =
            self.link(path).as_str().replace('@', "%40").replace('[', "%5B").replace('(', "%28").replace('&', "%26");
        json!({"text": format!("{line} {link}")}).to_string()
    }

    /// The message, and the bundle that it is a part of.
    pub fn message(&self, event: &Event, format: Format, data: impl FnOnce() -> Value) -> (Message, Option<String>) {
        let (content, bundle) = match format {
            Format::Event => (Content::Body(event_body(event)), None),
            Format::Text => self.text(event, &data()),
        };
        (Message { owner: event.owner.clone(), master: event.master.clone(), content }, bundle)
    }

    fn text(&self, event: &Event, data: &Value) -> (Content, Option<String>) {
        let text = |field: &str| data[field].as_str().map(str::to_owned);
        let share = |state| Content::Share { minion: text("id"), state };
        let reason = text("reason").map(|reason| format!(": {}", quoted(&reason))).unwrap_or_default();
        let line = |line: String, path: &[&str]| (Content::Body(self.body(&line, path)), None);
        let status = text("status").unwrap_or_default();
        let outcome = text("outcome").unwrap_or_default();
        match (Vec::from_iter(event.tag.split('/')).as_slice(), &event.jid) {
            (["saltgate", "minion", .., "presence"], _) => (share(text("presence")), Some(PRESENCE.into())),
            (["saltgate", "minion", .., "health"], _) => (share(text("health")), text("jid").or(Some(PRESENCE.into()))),
            (["saltgate", "job", jid, "phase"], _) => match ApprovalStep::read(data) {
                Some(step) => (Content::Approval(step), None),
                None => {
                    // A step that calls the job off leaves it no phase.
                    let now = text("phase").or_else(|| text("step")).unwrap_or_default();
                    line(format!("Job {} is {}.", quoted(jid), quoted(&now)), &["jobs", jid])
                }
            },
            (_, Some(jid)) => (share(None), Some(jid.to_string())),
            (["saltgate", "schedule", action, _], _) => line(
                format!("The scheduled run of {} is {}{reason}.", quoted(action), quoted(&outcome)),
                &["actions", action],
            ),
            (["saltgate", "stack", stack], _) => {
                line(format!("Stack {} is {}{reason}.", quoted(stack), quoted(&status)), &["stacks", stack])
            }
            _ => {
                // A minion's `event.send` has its own data below `data`.
                let fields = data["data"].as_object().or(data.as_object()).into_iter().flatten();
                let fields = fields.filter(|(name, value)| !name.starts_with('_') && !value.is_null()).take(MAX_FIELDS);
                let field = |(name, value): (&String, &Value)| {
                    format!(
                        " {}",
                        quoted(&format!("{name}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
                    )
                };
                line(format!("Event {}{}", quoted(&event.tag), fields.map(field).collect::<String>()), &["events"])
            }
        }
    }

    /// One line for all shares of a bundle.
    pub fn summary(&self, jid: Option<&Jid>, job: Option<&Job>, shares: &[&Content]) -> String {
        let mut by_state = BTreeMap::<_, BTreeSet<_>>::new();
        for share in shares {
            if let Content::Share { minion: Some(minion), state: Some(state) } = share {
                by_state.entry(state).or_default().insert(minion.as_str());
            }
        }
        let changes = by_state
            .into_iter()
            .map(|(state, minions)| format!("Now {}: {}.", quoted(state), names(Vec::from_iter(minions))));
        let about = job.map(outcome).or_else(|| jid.map(|jid| format!("Job {jid}.")));
        let line = Vec::from_iter(changes.chain(about)).join(" ");
        match jid {
            Some(jid) => self.body(&line, &["jobs", jid.as_str()]),
            None => self.body(&line, &["minions"]),
        }
    }
}

fn event_body(event: &Event) -> String {
    let is_whole = event.data.text().len() <= MAX_DATA_BYTES;
    let mut head = json!({"type": event.tag, "timestamp": event.id.time, "tag": event.tag, "master": event.master});
    if !is_whole {
        head["truncated"] = true.into();
    }
    // As text, so that large integers stay as they are.
    format!(
        r#"{},"data":{}}}"#,
        head.to_string().trim_end_matches('}'),
        if is_whole { event.data.text() } else { "{}" }
    )
}

fn outcome(job: &Job) -> String {
    let load = &job.load;
    let results = job.results();
    let target = load.target.as_ref().map(|target| format!(" on {}", quoted(&target.to_string()))).unwrap_or_default();
    let by = load.user.as_ref().map(|user| format!(", by {},", quoted(user))).unwrap_or_default();
    let status = match job.summary().status() {
        JobStatus::Running => "is running",
        JobStatus::Succeeded => "succeeded",
        JobStatus::Failed => "failed",
        JobStatus::Cancelled => "was cancelled",
    };
    let with =
        |status| Vec::from_iter(results.iter().map(|(name, _)| *name).filter(|name| job.status_of(name) == status));
    let troubles =
        [(ResultStatus::Failed, "Failed"), (ResultStatus::NoResponse, "No answer")].map(|(status, words)| {
            Some(with(status))
                .filter(|minions| !minions.is_empty())
                .map(|minions| format!(" {words}: {}.", names(minions)))
                .unwrap_or_default()
        });
    let fun = quoted(&load.fun.to_string());
    let succeeded = with(ResultStatus::Succeeded).len();
    let drained = Vec::from_iter(job.notes.drained.iter().map(String::as_str));
    let drained = (!drained.is_empty()).then(|| format!(" Left drained: {}.", names(drained)));
    let rollback = job.notes.rollbacks.first().map(|jid| format!(" Its rollback is job {jid}."));
    let details = String::from_iter(troubles.into_iter().chain(drained).chain(rollback));
    format!("{fun}{target}{by} {status}: {succeeded} of {} succeeded.{details}", results.len())
}

pub fn names(minions: Vec<&str>) -> String {
    let shown = Vec::from_iter(minions.iter().take(NAMES_SHOWN).map(|name| quoted(name))).join(", ");
    if minions.len() > NAMES_SHOWN { format!("{shown} and {} more", minions.len() - NAMES_SHOWN) } else { shown }
}

/// As code, where no chat reads markup. Slack reads `<!here>` even there, and some clients notify for any `@name`.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '`' => "'".into(),
        '@' => "@\u{200b}".into(),
        _ if c.is_control() || c.is_whitespace() => " ".into(),
        _ => c.to_string(),
    };
    let kept: String = text.chars().take(MAX_QUOTED_CHARS).map(escape).collect();
    let rest = if text.chars().nth(MAX_QUOTED_CHARS).is_some() { "…" } else { "" };
    format!("`{}{rest}`", if kept.is_empty() { " " } else { &kept })
}
