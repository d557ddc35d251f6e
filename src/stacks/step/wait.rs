//! A step that waits for an event. It reads the store only when the bus gives it a reason to.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::context::{Exit, STOPPED, Step};
use crate::{
    identity::{Principal, is_own_eauth},
    jobs::{EventStream, JobError, Sender, Start},
    model::{Event, EventId, MasterName},
    salt::Glob,
    stacks::{
        attributes::{self, Secrets},
        lifecycle::{Outcome, Verdict},
        listen::next_events,
    },
    tasks::retry,
    template::Wait,
};

/// The least time between two reads of the store.
const READ_PAUSE: Duration = Duration::from_millis(500);
/// Another replica relays an event before it stores it, so each read is followed by one more after this time.
const STORED_WITHIN: Duration = Duration::from_secs(3);
const PAGE: usize = 100;

pub struct WaitStep<'a> {
    pub step: &'a Step,
    pub wait: Wait,
}

/// What a wait has learnt from the bus.
enum Heard {
    Awaited(Arc<Event>),
    /// The stream may have left the event out.
    ReadTheStore,
}

impl WaitStep<'_> {
    pub async fn run(self, limit: Duration) -> Result<Outcome, Exit> {
        let step = self.step;
        let waited = async {
            let event = tokio::select! {
                biased;
                () = step.deleting.cancelled() => Err(Exit::because(Verdict::Failed, STOPPED)),
                event = self.receive() => event,
                event = self.last_look(limit) => event,
            }?;
            let is_wanted = self.owner().await?.sees_event(&event) && step.wants_attributes();
            let encrypt = |data| attributes::encrypt(&step.shared().keyring, &data, Secrets::Repeated(Vec::new()));
            let attributes = is_wanted.then(|| encrypt(event.data.parse()));
            Ok(Outcome { verdict: Verdict::Done, reason: None, attributes })
        };
        step.unless_stopping(waited).await?
    }

    /// At the deadline the store decides, since the event may have come while no replica was listening for it.
    async fn last_look(&self, limit: Duration) -> Result<Arc<Event>, Exit> {
        let late = self.step.timed_out(Some(limit)).await;
        let why = format!("{late}, and no event {} came from {}", self.wait.tag, self.wait.senders());
        self.find_stored().await.ok_or_else(|| Exit::because(Verdict::Failed, why))
    }

    async fn owner(&self) -> Result<Principal, Exit> {
        let attempt = || async {
            match self.step.owner().await {
                Err(error) if error.is_transient() => Err(error),
                answer => Ok(answer),
            }
        };
        retry("find a stack's owner", attempt).await.map_err(|error| Exit::because(Verdict::Failed, error))
    }

    async fn receive(&self) -> Result<Arc<Event>, Exit> {
        loop {
            let owner = self.owner().await?;
            tokio::select! {
                event = self.receive_as(&owner) => return Ok(event),
                // Their permissions have changed, or they are gone.
                () = owner.ended() => sleep(READ_PAUSE).await,
            }
        }
    }

    async fn receive_as(&self, owner: &Principal) -> Arc<Event> {
        let exact_tag = self.wait.tag.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() });
        let exact_tag = Glob::new(&exact_tag.collect::<String>());
        let mut stream = self.step.shared().jobs.events.stream(owner, vec![exact_tag], None, Start::Now);
        let mut is_second_read = false;
        loop {
            if let Some(event) = self.find_stored().await {
                return event;
            }
            let patience = if is_second_read { Duration::MAX } else { STORED_WITHIN };
            match timeout(patience, self.listen(&mut stream, owner)).await {
                Ok(Heard::Awaited(event)) => return event,
                Ok(Heard::ReadTheStore) => is_second_read = false,
                Err(_) => is_second_read = true,
            }
        }
    }

    /// A stream has only the events that the owner may see. If that is not all, any event may be the awaited one.
    async fn listen(&self, stream: &mut EventStream, owner: &Principal) -> Heard {
        let mut masters = self.step.shared().jobs.masters().names();
        masters.insert(MasterName::several());
        let sees_all = masters.iter().all(|master| owner.sees_everyone_on(master));
        let mut may_have_missed = false;
        let mut pause = std::pin::pin!(sleep(READ_PAUSE));
        loop {
            let events = tokio::select! {
                () = &mut pause, if may_have_missed => return Heard::ReadTheStore,
                events = next_events(stream) => events,
            };
            if let Some(event) = events.iter().find(|event| self.is_awaited(event)) {
                return Heard::Awaited(event.clone());
            }
            may_have_missed |= !sees_all || events.iter().any(|event| event.tag == Event::GAP);
        }
    }

    fn is_awaited(&self, event: &Event) -> bool {
        let shared = self.step.shared();
        let senders = self.wait.senders();
        let sender = || Sender::of(event, &shared.keyring);
        let is_from_this_master = event.master == *shared.jobs.masters().own() || event.master.is_several();
        // Only saltgate's own events and users are the same on every master.
        let counts_everywhere = || {
            event.tag.starts_with("saltgate/")
                || matches!(sender(), Some(Sender::User(user)) if is_own_eauth(&user.eauth))
        };
        event.tag == self.wait.tag
            && (is_from_this_master || counts_everywhere())
            && (senders.is_anyone() || sender().is_some_and(|sender| senders.contains(&sender)))
    }

    /// The oldest stored event that ends the wait.
    async fn find_stored(&self) -> Option<Arc<Event>> {
        retry("look for the event that a stack waits for", || self.search_store()).await
    }

    /// Any number of events from other senders may come before the awaited one.
    async fn search_store(&self) -> Result<Option<Arc<Event>>, JobError> {
        let shared = self.step.shared();
        let any_event_counts = self.wait.senders().is_anyone() && shared.jobs.masters().names().len() == 1;
        let page_size = if any_event_counts { 1 } else { PAGE };
        let mut after = EventId::before(self.step.listens_since);
        loop {
            let _permit = shared.event_reads.acquire().await;
            let page = shared.jobs.history.tagged_events(&self.wait.tag, after, page_size).await?;
            let found = page.iter().find(|event| self.is_awaited(event));
            match page.last() {
                Some(last) if found.is_none() && page.len() == page_size => after = last.id,
                _ => return Ok(found.cloned()),
            }
        }
    }
}
