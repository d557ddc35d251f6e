//! Finds the events that repeat a job's states without naming the job. The master fires one for each failed state,
//! and a minion for each state with `fire_event`.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    model::{Event, EventId, Job, Json},
    returner::{self, EventFilter, PageSize, Returner, Spooled, StoreError},
    salt::{JobTag, Stage, states},
    tasks::Offload,
};

/// How long before a run's start, and after its return, such an event may be stamped.
const MARGIN: Duration = Duration::from_secs(120);

static READING: Offload = Offload::new(1);

/// The states in a value, at any depth.
#[derive(Default)]
struct States {
    /// Of each one's id and its start, which has microseconds.
    digests: Vec<u64>,
    milliseconds: f64,
}

impl States {
    async fn of(value: &Json) -> Self {
        let value = value.clone();
        let read = move || {
            let mut states = Self::default();
            states.add(&value.parse());
            states
        };
        READING.run(read).await
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => {
                if fields.contains_key("start_time") && fields.contains_key("result") {
                    self.digests.push(xxh3_64(json!([value["__id__"], value["start_time"]]).to_string().as_bytes()));
                    self.milliseconds += value["duration"].as_f64().unwrap_or_default();
                }
                fields.values().for_each(|field| self.add(field));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            _ => {}
        }
    }
}

pub async fn of_job(store: &Spooled, job: &Job) -> Result<Vec<Arc<Event>>, StoreError> {
    let mut digests = HashSet::new();
    let mut times = None;
    let mut returns = Box::pin(returner::loaded(store, job.returns().values().cloned().collect()));
    while let Some(answer) = returns.try_next().await? {
        if states::may_be_in(answer.value.text()) {
            let states = States::of(&answer.value).await;
            // A minion writes the durations, so they count for a day at most.
            let run = Duration::try_from_secs_f64(states.milliseconds.min(86_400_000.0) / 1000.0).unwrap_or_default();
            let (first, last) = times.unwrap_or((answer.ended_at, answer.ended_at));
            times = Some((first.min(answer.ended_at - run), last.max(answer.ended_at)));
            digests.extend(states.digests);
        }
    }
    let Some((first, last)) = times else { return Ok(Vec::new()) };

    let mut filter = EventFilter { after: Some(EventId::before(first - MARGIN)), ..EventFilter::default() };
    let mut size = PageSize::default();
    let mut copies = Vec::new();
    loop {
        let page = store.events(&filter, size.get()).await?;
        size.fit(page.len(), page.iter().map(|event| event.weight()).sum());
        filter.after = page.last().map(|event| event.id).filter(|id| id.time <= last + MARGIN);
        for event in page {
            // Another job's return is that job's, whatever it repeats.
            let is_return = JobTag::parse(&event.tag).is_some_and(|tag| matches!(tag.stage, Stage::Return(_)));
            if !is_return
                && event.jid.as_ref() != Some(job.jid())
                && event.data.text().contains("start_time")
                && States::of(&event.data).await.digests.iter().any(|own| digests.contains(own))
            {
                copies.push(event);
            }
        }
        if filter.after.is_none() {
            return Ok(copies);
        }
    }
}
