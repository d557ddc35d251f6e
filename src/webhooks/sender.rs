//! Sends one webhook's due deliveries. Only the replica that holds the webhook's lease does.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{
    Webhooks,
    client::{Attempt, Endpoint},
    delivery_id,
    message::{Content, Format, Message},
    store::{Delivery, Saved, Status},
};
use crate::{
    auth::{AuthError, Principal, Right, Support},
    jobs::JobError,
    metrics::METRICS,
    model::{Jid, Timestamp},
    returner::Returner,
};

const ROUND: usize = 256;
const IN_FLIGHT: usize = 16;
/// Each further wait is twice as long, up to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(4 * 3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
/// A bundle is sent once its job has ended and no row has come for this long, or else when it is as old as the longest.
const QUIET_FOR: Duration = Duration::from_secs(2);
const LONGEST_FOR_A_JOB: Duration = Duration::from_secs(3600);
const LONGEST_WITHOUT_A_JOB: Duration = Duration::from_secs(60);
const GONE: u16 = 410;
const MAX_ATTEMPTS_KEPT: usize = 50;

impl Webhooks {
    /// Sends some, and gives the time to wait before more. `None` if nothing is due.
    pub(super) async fn send_round(&self, hook: &Saved) -> Result<Option<Duration>, JobError> {
        let store = &self.outbox.store;
        let due = store.due(hook.id, Timestamp::now(), ROUND).await?;
        let (shares, whole): (Vec<_>, Vec<_>) = due.into_iter().partition(|delivery| delivery.bundle.is_some());
        if shares.is_empty() && whole.is_empty() {
            return Ok(None);
        }
        let sender = self.sender_of(hook).await?;
        for bundle in BTreeSet::from_iter(shares.into_iter().filter_map(|share| share.bundle)) {
            self.merge(hook, sender.as_ref().ok().map(|(_, maker)| maker), &bundle).await?;
        }
        // A chat shows messages in the order of their arrival.
        let in_flight = if hook.selection.format == Format::Text { 1 } else { IN_FLIGHT };
        let attempts = stream::iter(whole).map(|delivery| self.attempt(hook, &sender, delivery));
        let mut attempts = attempts.buffer_unordered(in_flight).ready_chunks(ROUND);
        let mut pause = Duration::ZERO;
        let mut ended = Vec::new();
        let mut stored_at = Timestamp::now();
        let mut is_gone = false;
        while pause.is_zero()
            && !is_gone
            && let Some(some) = attempts.next().await
        {
            for last in some.iter().filter_map(|delivery| delivery.attempts.last()).filter(|last| !last.delivered) {
                pause = pause.max(last.retry_after.unwrap_or_default());
                is_gone = is_gone || last.status == Some(GONE);
            }
            ended.extend(some);
            if Timestamp::now().since(stored_at) > Duration::from_millis(200) {
                store.update(hook.id, &std::mem::take(&mut ended)).await?;
                stored_at = Timestamp::now();
                if !self.is_current(hook) {
                    break;
                }
            }
        }
        store.update(hook.id, &ended).await?;
        if is_gone && store.disable(hook, "its receiver answered 410 Gone").await? {
            self.announce(hook, "disabled", json!({"reason": "its receiver answered 410 Gone"}));
            self.outbox.refresh().await?;
        }
        // A receiver that is down gets no more than a round a second.
        let has_failed = !ended.is_empty() && ended.iter().all(|delivery| delivery.status == Status::Pending);
        Ok(Some(pause.max(Duration::from_secs(has_failed.into()))))
    }

    /// Where to send, and its maker with the rights that they saved it with; or why nothing can be sent.
    async fn sender_of(&self, hook: &Saved) -> Result<Result<(Endpoint, Principal), String>, JobError> {
        let maker =
            match self.auth.resume_on(&hook.master, &hook.delegation, Support::Nobody).await.map_err(JobError::from) {
                Err(error) if error.is_transient() && !matches!(error, JobError::Auth(AuthError::TokenExpired)) => {
                    return Err(error);
                }
                Err(error) => Err(error.to_string()),
                Ok(maker) if maker.has(Right::Admin) => Ok(maker),
                Ok(maker) if maker.has_login_expired() => Err("their last login has expired".into()),
                Ok(_) => Err("they no longer have the right admin".into()),
            };
        let maker =
            maker.map_err(|why| format!("not sent: it goes by the rights of {}, and {why}", hook.delegation.user()));
        Ok(maker.and_then(|maker| Ok((self.endpoint_of(hook)?, maker))))
    }

    async fn attempt(
        &self,
        hook: &Saved,
        sender: &Result<(Endpoint, Principal), String>,
        mut delivery: Delivery,
    ) -> Delivery {
        let attempt = match (sender, &delivery.message) {
            (Err(why), _) => Attempt::failed(why),
            (Ok((endpoint, maker)), Some(message @ Message { content: Content::Body(body), .. }))
                if sees(maker, message) =>
            {
                self.client.send(endpoint, &delivery_id(hook.id, delivery.event), body.clone()).await
            }
            (Ok((_, maker)), _) if maker.has_login_expired() => Attempt::failed(format!(
                "not sent: the last login of {} has expired, so what they may see is not known",
                maker.user()
            )),
            _ => {
                delivery.end(Status::Withheld);
                return delivery;
            }
        };
        let now = Timestamp::now();
        let doublings = delivery.attempts.len().min(16) as u32;
        if attempt.delivered {
            delivery.end(Status::Delivered);
        } else if now.since(delivery.queued_at) > GIVE_UP_AFTER && !delivery.attempts.is_empty() {
            tracing::warn!(webhook = hook.name, tag = delivery.tag, "giving a delivery up");
            delivery.end(Status::Failed);
        } else {
            let wait = LONGEST_WAIT.min(FIRST_WAIT * 2_u32.pow(doublings)).mul_f64(1.0 + fastrand::f64() / 10.0);
            delivery.due_at = Some(now + attempt.retry_after.map_or(wait, |asked| asked.max(wait)));
        }
        METRICS.webhook_attempts.get_or_create(&[("outcome", delivery.status.to_string())]).inc();
        delivery.attempts.drain(..delivery.attempts.len().saturating_sub(MAX_ATTEMPTS_KEPT - 1));
        delivery.attempts.push(attempt);
        delivery
    }

    /// Makes one delivery of a bundle's rows, once no more are likely to come.
    async fn merge(&self, hook: &Saved, maker: Option<&Principal>, bundle: &str) -> Result<(), JobError> {
        let store = &self.outbox.store;
        let history = &self.jobs.history;
        let now = Timestamp::now();
        let Some((first, last)) = store.span_of(hook.id, bundle).await? else { return Ok(()) };
        let jid = bundle.parse::<Jid>().ok();
        let is_running = jid.is_some()
            && history.store().await?.summaries(jid.as_slice()).await?.iter().any(|job| job.end.is_none());
        let is_overdue = now.since(first) > if jid.is_some() { LONGEST_FOR_A_JOB } else { LONGEST_WITHOUT_A_JOB };
        let is_ripe = is_overdue || (!is_running && now.since(last) >= QUIET_FOR);
        let Some(maker) = maker.filter(|_| is_ripe) else {
            let wait = (now.since(first) / 10).clamp(QUIET_FOR / 2, LONGEST_WITHOUT_A_JOB);
            return Ok(store.postpone_bundle(hook.id, bundle, now + wait).await?);
        };
        let job = match &jid {
            Some(jid) => history.outline(jid).await?,
            None => None,
        };
        let is_side_job = job.as_ref().is_some_and(|job| job.load.purpose.is_some());
        let job = job.filter(|job| maker.sees_job(&job.load));
        let mut rows = store.bundle(hook.id, bundle).await?;
        let is_told = |message: &&Message| {
            sees(maker, message) && !(is_side_job && matches!(message.content, Content::Share { state: None, .. }))
        };
        let shares =
            Vec::from_iter(rows.iter().filter_map(|row| row.message.as_ref().filter(is_told)).map(|own| &own.content));
        let mut body = Some(self.outbox.console.summary(jid.as_ref(), job.as_ref(), &shares));
        for row in &mut rows {
            if row.message.as_ref().filter(is_told).is_none() {
                row.end(Status::Withheld);
            } else if let Some((body, message)) = body.take().zip(row.message.as_mut()) {
                message.content = Content::Body(body);
                row.due_at = Some(now);
            } else {
                row.end(Status::Merged);
            }
        }
        Ok(store.update(hook.id, &rows).await?)
    }
}

fn sees(maker: &Principal, message: &Message) -> bool {
    maker.sees(maker.owns(message.owner.as_ref(), Timestamp::now()), message.master.as_ref())
}
