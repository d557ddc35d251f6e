//! Turns a job's event into an input for its state.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::{Entry, LiveJob, Redacted, Source, Tracker, masking};
use crate::{
    events::Reach,
    jobs::state::Input,
    model::{Authority, Event, Json, Load, RawEvent, Target, Timestamp},
    returner::Record,
    salt::{Forwarded, JobTag, Stage, progress_in, secrets},
};

impl Tracker {
    /// Applies a redacted event to its job, which the caller has locked.
    pub fn apply_event(
        self: &Arc<Self>,
        live: &Arc<LiveJob>,
        entry: &mut Entry,
        tag: &JobTag,
        Redacted { mut event, time, quoted_secrets }: Redacted,
        source: Source,
        mut relayed: bool,
    ) {
        if let Some(load) = with_metadata(&entry.state.job().load, tag, &event.data) {
            let effects = entry.state.apply(Input::Completed(load), Instant::now());
            self.carry_out(live, entry, effects, relayed);
        }
        let Entry { state, hidden, .. } = entry;
        let unmasked = (!hidden.is_empty()).then(|| event.data.get("return").cloned()).flatten();
        hidden.mask_event(&mut event.data, Reach::Own);
        let is_secret = event.data.get("return").is_some()
            && (!quoted_secrets.is_empty() || secrets::are_returned_by(&state.job().load));
        let own = self.masters.own();
        let capabilities = self.engine.capabilities();
        let is_fan_out = state.job().load.is_fan_out();
        let forwarded =
            Forwarded::read(&event).filter(|_| capabilities.syndic_wait.is_some() && source == Source::Engine);
        let mut written = None;
        let (input, is_repeat) = if tag.stage == Stage::New {
            relayed |= !state.is_a_job();
            let (mut minions, mut missing) = tag.expected(&event.data);
            if Target::from_load(&event.data).is_some_and(|target| capabilities.guesses(target.tgt_type))
                && event.data["ssh"] != true
            {
                minions.clear();
            }
            if is_fan_out {
                // A minion that this master lacks may belong to another.
                minions = minions.iter().map(|id| state.job().name_of(id, own)).collect();
                missing = Vec::new();
            }
            // A master below a syndic lists the other masters' minions as missing, though they exist.
            missing.retain(|_| !state.is_announced() || capabilities.syndic_wait.is_none());
            minions.extend(missing.iter().cloned());
            let load = (!state.has_load()).then(|| Arc::new(self.own(tag.load(&event.data, self.masters.own()))));
            let input = Input::Announced { load, minions, missing };
            (input, state.is_announced() || state.job().load.authority == Authority::Submitted)
        } else if let Some(Forwarded { minions, .. }) = forwarded {
            (Input::Found(minions.iter().map(|id| (state.job().name_of(id, own), None)).collect()), false)
        } else if let Some(mut answer) = tag.answer(&event.data, time) {
            if is_fan_out {
                answer.minion = state.job().name_of(&answer.minion, own);
            }
            let has_more = answer.provisional && source == Source::Engine && capabilities.keeps_returns;
            answer.provisional |= source == Source::Verdict;
            if let Some(unmasked) = unmasked.filter(|unmasked| *unmasked != event.data["return"]) {
                self.masking.keep_unmasked(&mut answer, &unmasked);
            }
            if is_secret {
                self.masking.encrypt_return(&mut answer, quoted_secrets);
                masking::withhold_return(&mut event.data);
            } else {
                written = Some(answer.value.clone());
            }
            let is_repeat = state.job().returns().contains_key(&answer.minion);
            (Input::Returned { answer: Arc::new(answer), has_more }, is_repeat)
        } else {
            if let Some((id, progress)) = progress_in(&event.tag, &event.data) {
                state.apply(Input::Progressed(state.job().name_of(id, own), progress), Instant::now());
            }
            if is_secret {
                masking::withhold_return(&mut event.data);
            }
            let event = self.event_of(event, time, &state.job().load, None);
            self.journal.commit(vec![event], relayed);
            return;
        };
        let mut effects = state.apply(input, Instant::now());
        if source != Source::Recalled || !(is_repeat || effects.records.is_empty()) {
            // After the load, so that whoever hears of a job on another replica can read it there.
            let index = usize::from(matches!(effects.records.first(), Some(Record::Load(_))));
            effects.records.insert(index, self.event_of(event, time, &state.job().load, written));
        }
        self.carry_out(live, entry, effects, relayed);
    }

    /// `written` is the event's return, if that has been serialised already.
    fn event_of(&self, event: RawEvent, time: Timestamp, load: &Load, written: Option<Json>) -> Record {
        let mut event = match written {
            Some(value) => Event::of_return(event, time, load, &value),
            None => Event::of_job(event, time, load),
        };
        if load.is_fan_out() {
            event.master = self.masters.own().clone();
        }
        Record::Event(Arc::new(event))
    }
}

/// `salt --metadata` shows only in the job's returns. A job with hidden values is an orchestration's, and has none.
fn with_metadata(load: &Load, tag: &JobTag, data: &Value) -> Option<Arc<Load>> {
    let lacks_it = load.authority == Authority::Announced && load.metadata.is_empty() && load.hidden.is_none();
    let metadata = data["metadata"].as_object().filter(|own| lacks_it && !own.is_empty())?;
    matches!(tag.stage, Stage::Return(_))
        .then(|| Arc::new(Load { authority: Authority::Completed, metadata: metadata.clone(), ..load.clone() }))
}
