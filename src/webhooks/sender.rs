//! The worker for webhooks: it takes in a webhook's new messages, and sends the deliveries that are due.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    approval,
    backlog::{Backlog, Intake, Pending},
    bundle::Bundle,
    client::{Attempt, Client, Endpoint},
    delivery::{Delivery, Status, delivery_id},
    message::{ApprovalStep, Console, Content, Format, Message},
    store::{Saved, Store},
};
use crate::{
    cluster::work::{Fence, FenceError, Lease, Next, WorkError, Worker},
    db::Db,
    identity::{Identity, Keyring, Principal, Support, acl::Right},
    jobs::{JobError, Jobs},
    metrics::METRICS,
    model::{RawEvent, Timestamp},
    policy::PolicyError,
    returner::StoreError,
};

/// How many deliveries are read, and then sent, together.
const ROUND: usize = 256;
const IN_FLIGHT: usize = 16;
/// Messages that keep coming must not keep the sender from sending.
const MAX_INTAKES_IN_A_ROW: usize = 100;
/// An attempt's outcome is stored within this time. Until then, a crash repeats the delivery.
const STORE_WITHIN: Duration = Duration::from_millis(200);
/// A receiver that took nothing of a round is left alone for this long.
const PAUSE_WHEN_DOWN: Duration = Duration::from_secs(1);
/// The event of an overflow may itself join the backlog that is full, so it comes no more often than this.
const OVERFLOW_EVERY: Duration = Duration::from_secs(60);
const GONE: u16 = 410;

pub struct Sender {
    pub db: Db,
    pub store: Store,
    pub jobs: Jobs,
    pub identity: Arc<Identity>,
    pub keyring: Keyring,
    pub client: Arc<Client>,
    pub console: Console,
    /// The most deliveries that may wait for one webhook.
    pub max_backlog: i64,
    pub stopping: CancellationToken,
    /// When each webhook's overflow was last announced, by id.
    pub overflows: Mutex<HashMap<i64, Instant>>,
}

/// Where a webhook sends, and its saver with the rights that they saved it with.
struct Destination {
    endpoint: Endpoint,
    saver: Principal,
}

/// What the answers of one round ask of the sender.
#[derive(Default)]
struct Answers {
    any_failed: bool,
    any_delivered: bool,
    retry_after: Duration,
    is_gone: bool,
}

impl Answers {
    fn add(&mut self, delivery: &Delivery) {
        let Some(attempt) = delivery.attempts.last().filter(|_| delivery.status != Status::Withheld) else { return };
        if attempt.delivered {
            self.any_delivered = true;
        } else {
            self.any_failed = true;
            self.retry_after = self.retry_after.max(attempt.retry_after.unwrap_or_default());
            self.is_gone |= attempt.status == Some(GONE);
        }
    }

    fn ask_to_stop(&self) -> bool {
        self.is_gone || !self.retry_after.is_zero()
    }

    fn pause(&self) -> Duration {
        self.retry_after.max(if self.any_failed && !self.any_delivered { PAUSE_WHEN_DOWN } else { Duration::ZERO })
    }
}

#[async_trait]
impl Worker for Sender {
    async fn run(self: Arc<Self>, mut lease: Lease) -> Result<Next, WorkError> {
        let id = lease.id().parse()?;
        let fence = lease.fence.clone();
        while !self.stopping.is_cancelled() {
            let Some(hook) = self.store.with_id(id).await? else { return Ok(Next::Done) };
            let has_taken_all = self.take_in(&fence, &hook).await?;
            match self.backlog(&hook).next_send_at().await?.filter(|_| hook.disabled.is_none()) {
                Some(time) if time <= Timestamp::now() => self.round(&mut lease, &hook).await?,
                later if has_taken_all => return Ok(later.map_or(Next::Done, Next::At)),
                _ => {}
            }
        }
        Ok(Next::At(Timestamp::ZERO))
    }
}

impl Sender {
    fn backlog(&self, hook: &Saved) -> Backlog<'_> {
        Backlog::of(&self.db, hook.id)
    }

    /// Makes deliveries of the messages that wait, and tells whether that was all of them.
    async fn take_in(&self, fence: &Fence, hook: &Saved) -> Result<bool, FenceError> {
        for _ in 0..MAX_INTAKES_IN_A_ROW {
            let Some(intake) = self.backlog(hook).take_in(fence, self.max_backlog).await? else { return Ok(true) };
            if intake.dropped > 0 {
                self.tell_of_overflow(hook, &intake);
            }
        }
        Ok(false)
    }

    /// A slow receiver makes a round long. Meanwhile new messages are taken in, and saving the webhook ends the round.
    async fn round(&self, lease: &mut Lease, hook: &Saved) -> Result<(), WorkError> {
        let fence = lease.fence.clone();
        let over = self.stopping.child_token();
        let send = async {
            let _ends_the_round = over.drop_guard_ref();
            self.send_due(&fence, hook, &over).await
        };
        let follow = async {
            let _ends_the_round = over.drop_guard_ref();
            while over.run_until_cancelled(lease.woken()).await.is_some()
                && self.store.with_id(hook.id).await?.as_ref() == Some(hook)
            {
                self.take_in(&fence, hook).await?;
            }
            Ok(())
        };
        let (sent, followed) = tokio::join!(send, follow);
        sent.and(followed)
    }

    async fn send_due(&self, fence: &Fence, hook: &Saved, over: &CancellationToken) -> Result<(), WorkError> {
        let backlog = self.backlog(hook);
        let destination = self.destination(hook).await?;
        let due = backlog.due(Timestamp::now(), ROUND).await?;
        let saver = destination.as_ref().ok().map(|destination| &destination.saver);
        for name in BTreeSet::from_iter(due.iter().filter_map(|pending| pending.bundle.as_deref())) {
            Bundle { name, backlog: &backlog, fence, jobs: &self.jobs }.merge_or_postpone(&self.console, saver).await?;
        }
        let single = Vec::from_iter(due.into_iter().filter(|pending| pending.bundle.is_none()));
        let answers = self.send_all(fence, hook, &destination, single, over).await?;

        let why = "its receiver answered 410 Gone";
        if answers.is_gone && self.store.disable(fence, hook, why).await? {
            self.announce(hook, "disabled", json!({"reason": why}));
        } else if !answers.pause().is_zero() {
            self.store.pause(fence, hook, Timestamp::now() + answers.pause()).await?;
        }
        Ok(())
    }

    /// Attempts that are under way when the round ends early are dropped, and their deliveries stay due.
    async fn send_all(
        &self,
        fence: &Fence,
        hook: &Saved,
        destination: &Result<Destination, String>,
        deliveries: Vec<Pending>,
        over: &CancellationToken,
    ) -> Result<Answers, FenceError> {
        // A chat shows messages in the order of their arrival.
        let in_flight = if hook.selection.format == Format::Text { 1 } else { IN_FLIGHT };
        let attempts = stream::iter(deliveries).map(|pending| self.attempt(hook, destination, pending));
        let mut attempts = attempts.buffer_unordered(in_flight);
        let mut answers = Answers::default();
        while !answers.ask_to_stop()
            && let Some(Some(first)) = over.run_until_cancelled(attempts.next()).await
        {
            let store_at = Instant::now() + STORE_WITHIN;
            let mut ended = Vec::new();
            let mut next = Some(first);
            while let Some(pending) = next.take() {
                answers.add(&pending.delivery);
                ended.push(pending);
                if !answers.ask_to_stop() {
                    next = timeout_at(store_at, attempts.next()).await.ok().flatten();
                }
            }
            self.backlog(hook).update(fence, &ended).await?;
        }
        Ok(answers)
    }

    /// The inner error tells why nothing can be sent. The outer one may pass.
    async fn destination(&self, hook: &Saved) -> Result<Result<Destination, String>, JobError> {
        let saver = self.identity.delegations.resume_on(&hook.master, &hook.delegation, Support::Nobody).await;
        let why = match saver.map_err(JobError::from) {
            Ok(saver) if saver.has(Right::Admin) => {
                let endpoint = Endpoint::decrypt(&hook.endpoint, &self.keyring);
                return Ok(endpoint.map(|endpoint| Destination { endpoint, saver }));
            }
            Ok(saver) if saver.has_login_expired() => "their last login has expired".to_owned(),
            Ok(_) => "they no longer have the right admin".to_owned(),
            Err(error) if error.is_transient() && !matches!(error, JobError::Policy(PolicyError::TokenExpired)) => {
                return Err(error);
            }
            Err(error) => error.to_string(),
        };
        Ok(Err(format!("not sent: it goes by the rights of {}, and {why}", hook.delegation.user())))
    }

    async fn attempt(&self, hook: &Saved, destination: &Result<Destination, String>, mut pending: Pending) -> Pending {
        let delivery = &mut pending.delivery;
        let attempt = match (destination, &pending.message) {
            (_, Err(why)) => {
                tracing::warn!(webhook = hook.name, tag = delivery.tag, why, "giving a delivery up");
                delivery.give_up_unsent(why);
                return pending;
            }
            (Err(why), _) => Attempt::failed(why),
            (Ok(Destination { endpoint, saver }), Ok(message @ Message { content: Content::Body(body), .. }))
                if message.is_visible_to(saver) =>
            {
                self.client.send(endpoint, &delivery_id(hook.id, delivery.event), body.clone()).await
            }
            (Ok(Destination { endpoint, saver }), Ok(message @ Message { content: Content::Approval(step), .. }))
                if message.is_visible_to(saver) =>
            {
                match self.approval_body(step, saver).await {
                    Ok(body) => self.client.send(endpoint, &delivery_id(hook.id, delivery.event), body).await,
                    Err(error) => Attempt::failed(format!("not sent: its job cannot be read: {error}")),
                }
            }
            (Ok(Destination { saver, .. }), _) if saver.has_login_expired() => Attempt::failed(format!(
                "not sent: the last login of {} has expired, so what they may see is not known",
                saver.user()
            )),
            _ => {
                delivery.end(Status::Withheld);
                return pending;
            }
        };
        delivery.add_attempt(attempt, Timestamp::now());
        if delivery.status == Status::Failed {
            tracing::warn!(webhook = hook.name, tag = delivery.tag, "giving a delivery up");
        }
        METRICS.webhook_attempts.get_or_create(&[("outcome", delivery.status.to_string())]).inc();
        pending
    }

    async fn approval_body(&self, step: &ApprovalStep, saver: &Principal) -> Result<String, StoreError> {
        // The outbox gets a batch of records before the store does, so wait for the store.
        self.jobs.history.store().await?;
        let job = self.jobs.history.outline(&step.jid).await?.filter(|job| saver.sees_job(&job.load));
        Ok(self.console.body(&approval::line(step, job.as_ref()), &["jobs", step.jid.as_str()]))
    }

    fn tell_of_overflow(&self, hook: &Saved, intake: &Intake) {
        METRICS.webhook_deliveries_dropped.inc_by(intake.dropped as u64);
        let mut told = self.overflows.lock();
        told.retain(|_, at| at.elapsed() < OVERFLOW_EVERY);
        told.entry(hook.id).or_insert_with(|| {
            let reason = "its backlog is full, so its oldest deliveries are dropped";
            self.announce(hook, "overflow", json!({"reason": reason, "dropped": intake.totals.dropped}));
            Instant::now()
        });
    }

    fn announce(&self, hook: &Saved, what: &str, mut data: Value) {
        tracing::warn!(webhook = hook.name, reason = data["reason"].as_str(), "a webhook needs attention");
        data["webhook"] = hook.name.as_str().into();
        let event = RawEvent::new(format!("saltgate/webhook/{}/{what}", hook.name), data);
        let now = self.jobs.replica().clock().now();
        self.jobs.events.announce(event, now, Some(hook.delegation.saver()), hook.master.clone());
    }
}
