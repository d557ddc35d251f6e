//! The events that one viewer may see, from some point on: first from the store, then from the bus.

use std::{collections::VecDeque, ops::ControlFlow, sync::Arc, time::Duration};

use super::{Jobs, Watch};
use crate::{
    auth::Principal,
    bus::{Published, Subscription, gap},
    model::{Event, EventId, Glob, Jid, Timestamp},
    returner::{EventFilter, Returner},
};

/// Events do not arrive in the order of their stamps, nor in the same order on each replica. Where the exact place is
/// not known, a feed starts this much earlier, and repeats rather than misses.
const OVERLAP: Duration = Duration::from_secs(3);
const PAGE: usize = 256;

pub enum Start {
    Now,
    /// After the event of this `Last-Event-ID`.
    After(String),
    /// With the first event of this time or later.
    Since(Timestamp),
}

pub struct Feed {
    filter: Filter,
    subscription: Subscription,
    /// Boxed: most feeds have none, and there may be thousands of feeds.
    replay: Option<Box<Replay>>,
    notice: Option<&'static str>,
}

struct Filter {
    viewer: Principal,
    tags: Vec<Glob>,
    /// A job that the viewer may see.
    jid: Option<Jid>,
    /// The one event that the viewer is known to have.
    has: Option<EventId>,
}

struct Replay {
    jobs: Jobs,
    next_page: Option<EventFilter>,
    page: VecDeque<Arc<Event>>,
}

impl Filter {
    fn passes(&self, event: &Event) -> bool {
        let wanted = match &self.jid {
            Some(jid) => event.jid.as_ref() == Some(jid),
            None => {
                (self.tags.is_empty() || self.tags.iter().any(|tag| tag.matches(&event.tag)))
                    && self.viewer.sees(event.owner.as_ref())
            }
        };
        (wanted || event.tag == Event::GAP) && self.has != Some(event.id)
    }
}

impl Jobs {
    /// Events with any of the tags; with no tag, all.
    pub fn feed(&self, viewer: &Principal, tags: Vec<Glob>, start: Start) -> Feed {
        self.open_feed(Filter { viewer: viewer.clone(), tags, jid: None, has: None }, start)
    }

    /// One job's events, from its first or after a `Last-Event-ID`.
    pub fn job_feed(&self, viewer: &Principal, watch: &Watch, last_id: Option<String>) -> Feed {
        let filter = Filter { viewer: viewer.clone(), tags: Vec::new(), jid: Some(watch.jid().clone()), has: None };
        let load = watch.peek().load.clone();
        let began_here = load.replica == Some(self.replica.slot()) && load.started_at > self.replica.started_at();
        // A master's clock may be behind the one in the jid, so the start of a job from elsewhere has no safe bound.
        let first = if began_here { load.started_at - OVERLAP } else { Timestamp::default() };
        self.open_feed(filter, last_id.map_or(Start::Since(first), Start::After))
    }

    fn open_feed(&self, mut filter: Filter, start: Start) -> Feed {
        let live = |filter, subscription, notice| Feed { filter, subscription, replay: None, notice };
        let since = match start {
            Start::Now => return live(filter, self.bus.subscribe(), None),
            Start::Since(time) => time,
            Start::After(text) => {
                let Ok(id) = text.parse::<EventId>() else {
                    return live(filter, self.bus.subscribe(), Some("the Last-Event-ID is not one of saltgate's"));
                };
                if let Some(subscription) = self.bus.subscribe_after(id).filter(|_| self.replica.has_been_alone()) {
                    return live(filter, subscription, None);
                }
                filter.has = Some(id);
                id.time - OVERLAP
            }
        };
        let expired = filter.has.zip(self.keep_jobs).is_some_and(|(id, keep)| id.time < Timestamp::now() - keep);
        let (subscription, whole) = self.bus.subscribe_since(since);
        let first_page = EventFilter { after: Some(EventId::before(since)), jid: filter.jid.clone(), tag: None };
        let replay = Replay { jobs: self.clone(), next_page: Some(first_page), page: VecDeque::new() };
        Feed {
            filter,
            subscription,
            replay: (!whole || !self.replica.has_been_alone()).then(|| Box::new(replay)),
            notice: expired.then_some("events that old are no longer kept"),
        }
    }
}

impl Feed {
    /// Waits until [`Feed::read`] may have something. Safe to cancel.
    pub async fn ready(&mut self) {
        match &mut self.replay {
            _ if self.notice.is_some() => {}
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

    /// Hands over events until `take` has had enough. Tells whether the feed is behind, and has more already.
    pub fn read(&mut self, mut take: impl FnMut(&Published) -> ControlFlow<()>) -> bool {
        if let Some(reason) = self.notice.take() {
            let _ = take(&gap(reason));
        }
        let Some(replay) = &mut self.replay else {
            let filter = &self.filter;
            return self
                .subscription
                .read(|next| if filter.passes(&next.event) { take(next) } else { ControlFlow::Continue(()) });
        };
        while let Some(event) = replay.page.pop_front() {
            let is_due = self.filter.passes(&event) && !self.subscription.will_get(event.id);
            if is_due && take(&Published::new(event)).is_break() {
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
    async fn turn_page(&mut self) -> Option<()> {
        let Some(filter) = &self.next_page else { return Some(()) };
        self.jobs.recorder.settled().await.ok().filter(|()| self.jobs.store_is_current())?;
        let _turn = self.jobs.replays.acquire().await.ok()?;
        let page = self.jobs.store.events(filter, PAGE).await.ok()?;
        let after = page.last().map(|last| last.id);
        self.next_page = (page.len() == PAGE).then(|| EventFilter { after, ..filter.clone() });
        self.page = page.into();
        Some(())
    }
}
