//! Events for callers: streams of those that a viewer may see, first from the store and then from the bus, and firing.

mod fire;

use std::{
    collections::{HashSet, VecDeque},
    ops::ControlFlow,
    sync::Arc,
    time::Duration,
};

use tokio::sync::Semaphore;

pub use self::fire::{Sender, refuse_forgery};
use super::{
    Watch,
    journal::Journal,
    secret_returns::{self, Reader, SecretReturns},
    tracker::Tracker,
};
use crate::{
    events::{Published, Subscription, gap},
    identity::{Keyring, Principal},
    model::{Event, EventId, Jid, MasterName, Note, Owner, RawEvent, Timestamp},
    returner::{EventFilter, PageSize, Returner, StoreError},
    salt::Glob,
};

/// Events do not arrive in the order of their stamps, nor in the same order on each replica. Where the exact place is
/// not known, a stream starts this much earlier, and repeats rather than misses.
const OVERLAP: Duration = Duration::from_secs(3);

pub enum Start {
    Now,
    /// After the event of this `Last-Event-ID`.
    After(String),
    /// With the first event of this time or later.
    Since(Timestamp),
}

pub struct EventStream {
    filter: Filter,
    subscription: Subscription,
    /// Boxed: most streams have none, and there may be thousands of streams.
    replay: Option<Box<Replay>>,
    notice: Option<&'static str>,
    secrets: Box<Secrets>,
    job: Option<Box<JobProgress>>,
}

/// What a job's stream has sent. A replica can learn of a job's end from the store before the events reach its bus.
struct JobProgress {
    sent: HashSet<EventId>,
    end_tag: String,
    /// Reads the job's stored events. Dropped once the end event is sent.
    reread: Option<Replay>,
}

impl JobProgress {
    /// Tells whether the event is still to be sent.
    fn note(&mut self, event: &Event) -> bool {
        if event.tag == self.end_tag {
            self.reread = None;
        }
        event.tag == Event::GAP || self.sent.insert(event.id)
    }
}

/// An event with a secret return holds the stream up until it is known whether the viewer may read that.
struct Secrets {
    returns: SecretReturns,
    reader: Option<Reader>,
    unread: Option<Arc<Event>>,
    ready: Option<Arc<Event>>,
}

struct Filter {
    viewer: Principal,
    tags: Vec<Glob>,
    master: Option<MasterName>,
    /// A job that the viewer may see.
    jid: Option<Jid>,
    /// The one event that the viewer is known to have.
    has: Option<EventId>,
}

struct Replay {
    events: Arc<Events>,
    next_page: Option<EventFilter>,
    page: VecDeque<Arc<Event>>,
    size: PageSize,
}

impl Filter {
    fn passes(&self, event: &Event) -> bool {
        let wanted = match &self.jid {
            Some(jid) => event.jid.as_ref() == Some(jid),
            None => {
                (self.tags.is_empty() || self.tags.iter().any(|tag| tag.matches(&event.tag)))
                    && self.master.as_ref().is_none_or(|master| *master == event.master)
                    && self.viewer.sees_event(event)
            }
        };
        (wanted || event.tag == Event::GAP) && self.has != Some(event.id)
    }
}

pub struct Events {
    journal: Arc<Journal>,
    tracker: Arc<Tracker>,
    secrets: SecretReturns,
    keyring: Keyring,
    keep_jobs: Option<Duration>,
    /// After a restart every stream resumes at once, and must leave the database's connections to the recorder.
    replays: Semaphore,
}

impl Events {
    pub(super) fn new(secrets: SecretReturns, keyring: Keyring, keep_jobs: Option<Duration>) -> Self {
        let tracker = secrets.tracker.clone();
        Self { journal: tracker.journal.clone(), tracker, secrets, keyring, keep_jobs, replays: Semaphore::new(2) }
    }

    /// Fires an event of saltgate's own: see [`Journal::announce`].
    pub fn announce(&self, event: RawEvent, time: Timestamp, owner: Option<Owner>, master: MasterName) {
        self.journal.announce(event, time, owner, master);
    }

    /// Waits until all that was announced would survive a crash.
    pub async fn stored(&self) -> Result<(), StoreError> {
        self.journal.recorder.settled().await
    }

    /// Events with any of the tags; with no tag, all.
    pub fn stream(
        self: &Arc<Self>,
        viewer: &Principal,
        tags: Vec<Glob>,
        master: Option<MasterName>,
        start: Start,
    ) -> EventStream {
        self.open_stream(Filter { viewer: viewer.clone(), tags, master, jid: None, has: None }, start)
    }

    /// One job's events, from its first or after a `Last-Event-ID`.
    pub fn job_stream(self: &Arc<Self>, viewer: &Principal, watch: &Watch, last_id: Option<String>) -> EventStream {
        let filter = Filter {
            viewer: viewer.clone(),
            tags: Vec::new(),
            master: None,
            jid: Some(watch.jid().clone()),
            has: None,
        };
        let load = watch.peek().load.clone();
        let began_here = load.master == *self.journal.replica.master()
            && load.replica == Some(self.journal.replica.slot())
            && load.started_at > self.journal.replica.started_at();
        // A master's clock may be behind the one in the jid, so the start of a job from elsewhere has no safe bound.
        let first = if began_here { load.started_at - OVERLAP } else { Timestamp::default() };
        let resumed_at = last_id.as_ref().and_then(|id| id.parse::<EventId>().ok()).map(|id| id.time - OVERLAP);
        let progress = JobProgress {
            sent: HashSet::new(),
            end_tag: Note::tag(watch.jid(), Note::END),
            reread: Some(Replay::since(self, resumed_at.unwrap_or(first), filter.jid.clone())),
        };
        let stream = self.open_stream(filter, last_id.map_or(Start::Since(first), Start::After));
        EventStream { job: Some(Box::new(progress)), ..stream }
    }

    fn open_stream(self: &Arc<Self>, mut filter: Filter, start: Start) -> EventStream {
        let secrets = || Box::new(Secrets { returns: self.secrets.clone(), reader: None, unread: None, ready: None });
        let live = |filter, subscription, notice| EventStream {
            filter,
            subscription,
            replay: None,
            notice,
            secrets: secrets(),
            job: None,
        };
        let since = match start {
            Start::Now => return live(filter, self.journal.bus.subscribe(), None),
            Start::Since(time) => time,
            Start::After(text) => {
                let Ok(id) = text.parse::<EventId>() else {
                    return live(
                        filter,
                        self.journal.bus.subscribe(),
                        Some("the Last-Event-ID is not one of saltgate's"),
                    );
                };
                if let Some(subscription) =
                    self.journal.bus.subscribe_after(id).filter(|_| self.journal.replica.has_been_alone())
                {
                    return live(filter, subscription, None);
                }
                filter.has = Some(id);
                id.time - OVERLAP
            }
        };
        let expired = filter.has.zip(self.keep_jobs).is_some_and(|(id, keep)| id.time < Timestamp::now() - keep);
        let (subscription, whole) = self.journal.bus.subscribe_since(since);
        let replay = Replay::since(self, since, filter.jid.clone());
        EventStream {
            filter,
            subscription,
            replay: (!whole || !self.journal.replica.has_been_alone()).then(|| Box::new(replay)),
            notice: expired.then_some("events that old are no longer kept"),
            secrets: secrets(),
            job: None,
        }
    }
}

impl EventStream {
    /// Waits until [`EventStream::read`] may have something. Safe to cancel.
    pub async fn ready(&mut self) {
        let Secrets { returns, reader, unread, ready } = &mut *self.secrets;
        if let Some(event) = unread.clone() {
            *ready = Some(Box::pin(returns.event_for(&self.filter.viewer, event, reader)).await);
            *unread = None;
        }
        match &mut self.replay {
            _ if ready.is_some() || self.notice.is_some() => {}
            Some(replay) if replay.page.is_empty() => {
                if Box::pin(replay.turn_page()).await.is_none() {
                    self.notice = Some("the store cannot give the earlier events now");
                    self.replay = None;
                }
            }
            Some(_) => {}
            None => self.subscription.ready().await,
        }
    }

    /// For a job that has ended: if its end event has not been sent, goes on with the stored events that this replica
    /// has missed, and says so. It does that once.
    pub fn reread_if_end_is_missing(&mut self) -> bool {
        let reread = self.job.as_mut().and_then(|job| job.reread.take());
        let Some(replay) = reread.filter(|replay| !replay.events.journal.replica.has_been_alone()) else {
            return false;
        };
        self.replay = Some(Box::new(replay));
        self.subscription.wake();
        true
    }

    /// Hands over events until `take` has had enough. Tells whether the stream is behind, and has more already.
    pub fn read(&mut self, mut take: impl FnMut(&Published) -> ControlFlow<()>) -> bool {
        let Secrets { unread, ready, reader, .. } = &mut *self.secrets;
        if unread.is_some() || ready.take().is_some_and(|event| take(&Published::new(event)).is_break()) {
            return true;
        }
        if let Some(reason) = self.notice.take() {
            let _ = take(&gap(reason));
        }
        let mut offer = |next: &Published, is_stored: bool| {
            if self.job.as_mut().is_some_and(|job| !job.note(&next.event)) {
                return ControlFlow::Continue(());
            }
            if secret_returns::may_be_in(&next.event, is_stored) {
                *unread = Some(next.event.clone());
                return ControlFlow::Break(());
            }
            take(next)
        };
        let Some(replay) = &mut self.replay else {
            let filter = &self.filter;
            let is_behind = (self.subscription)
                .read(|next| if filter.passes(&next.event) { offer(next, false) } else { ControlFlow::Continue(()) });
            // A reader keeps its job in memory, so it is dropped once the job has ended.
            reader.take_if(|reader| reader.has_ended() && unread.is_none() && !is_behind);
            return is_behind || unread.is_some();
        };
        while let Some(event) = replay.page.pop_front() {
            let is_due = self.filter.passes(&event) && self.subscription.take_from_store(event.id);
            if is_due && offer(&Published::new(event), true).is_break() {
                return true;
            }
        }
        if replay.next_page.is_none() {
            self.replay = None;
        }
        true
    }
}

impl Replay {
    fn since(events: &Arc<Events>, since: Timestamp, jid: Option<Jid>) -> Self {
        let first_page = EventFilter { after: Some(EventId::before(since)), jid, tag: None };
        Self { events: events.clone(), next_page: Some(first_page), page: VecDeque::new(), size: PageSize::default() }
    }

    async fn turn_page(&mut self) -> Option<()> {
        let Some(filter) = &self.next_page else { return Some(()) };
        let store = self.events.journal.caught_up().await.ok()?;
        let _turn = self.events.replays.acquire().await.ok()?;
        let page = store.events(filter, self.size.get()).await.ok()?;
        let after = page.last().map(|last| last.id);
        self.next_page = (page.len() == self.size.get()).then(|| EventFilter { after, ..filter.clone() });
        self.size.fit(page.len(), page.iter().map(|event| event.weight()).sum());
        self.page = page.into();
        Some(())
    }
}
