//! Turns what a source has read into records, stores them in batches, and reports.

use std::{collections::HashSet, fmt::Display, mem::take, path::PathBuf, sync::Arc};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    cli::Failure,
    config::Places,
    db::Db,
    events::Redactor,
    fleet,
    identity::{Admin, Keyring},
    jobs::{self, Masking, findings, masking},
    model::{End, Event, Jid, Job, Load, MasterName, RawEvent, Timestamp, big_integers},
    returner::{Record, Returner, Taps},
    salt::{JobTag, Stage, outcome, secrets},
};

const BATCH_RECORDS: usize = 2_000;
const BATCH_BYTES: usize = 4 << 20;

pub struct Importer {
    pub progress: ProgressBar,
    store: Arc<dyn Returner>,
    taps: Taps,
    db: Db,
    /// Retention removes the jobs that ended before this.
    kept_from: Option<Timestamp>,
    batch: Vec<Record>,
    batch_bytes: usize,
    redactor: Redactor,
    master: MasterName,
    secret_file: PathBuf,
    /// Made at the first secret return, since only that takes the secret file.
    masking: Option<Masking>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    jobs: usize,
    known: usize,
    returns: usize,
    events: usize,
    damaged: usize,
    too_old: usize,
}

impl Importer {
    pub fn new(store: Arc<dyn Returner>, taps: Taps, db: Db, places: &Places, master: MasterName) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
        Self {
            progress: ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            store,
            taps,
            db,
            redactor: Redactor::new(&places.redact),
            master,
            secret_file: places.secret_file(),
            masking: None,
            kept_from: places.keep_jobs().map(|keep| Timestamp::now() - keep),
            batch: Vec::new(),
            batch_bytes: 0,
            totals: Totals::default(),
        }
    }

    pub fn skip(&mut self, damage: impl Display) {
        self.totals.damaged += 1;
        // The entry's name is not saltgate's text, and may hold a terminal's escapes.
        let damage: String = damage.to_string().chars().map(|c| if c.is_control() { '?' } else { c }).collect();
        self.progress.suspend(|| note!("skipped: {damage}"));
    }

    /// Takes the `new` event and the returns of one job. It ends with the last of them.
    pub async fn add_job(&mut self, events: Vec<RawEvent>) -> Result<(), Failure> {
        let mut last = None::<(Jid, Timestamp)>;
        let mut load = None::<Arc<Load>>;
        for mut event in events {
            self.take_out_secrets(&mut event);
            big_integers::keep_only_in("return", &mut event.data);
            let Some(tag) = JobTag::parse(&event.tag).filter(|_| !is_probe(&event)) else { continue };
            let time = event.stamp().unwrap_or_default().max(tag.jid.time());
            let load = load.get_or_insert_with(|| Arc::new(tag.load(&event.data, &self.master)));
            if last.is_none() {
                self.push(Record::Load(load.clone()));
            }
            outcome::note_failure(&tag, &mut event.data, None);
            if tag.stage == Stage::New {
                let (named, missing) = tag.expected(&event.data);
                self.push(Record::Minions { jid: tag.jid.clone(), minions: [named, missing].concat() });
            } else if let Some(mut answer) = tag.answer(&event.data, time) {
                let quotes = masking::looked_up_jids(load, &event.data["return"]);
                if secrets::are_returned_by(load) || !quotes.is_empty() {
                    self.masking().await?.encrypt_return(&mut answer, quotes);
                }
                findings::of_return(&Job::new(load.clone()), &answer).into_iter().for_each(|own| self.push(own));
                self.push(Record::Return(Arc::new(answer)));
                self.totals.returns += 1;
            }
            last = last.max(Some((tag.jid, time)));
        }
        if let Some((jid, at)) = last {
            self.totals.jobs += 1;
            self.totals.too_old += usize::from(Some(at) < self.kept_from);
            self.push(Record::End { jid, end: End { at, cancelled: false } });
        }
        self.flush_if_full().await
    }

    /// `stored_at` is used if the event has no `_stamp`.
    pub async fn add_event(&mut self, mut event: RawEvent, stored_at: Timestamp) -> Result<(), Failure> {
        self.take_out_secrets(&mut event);
        let time = event.stamp().unwrap_or(stored_at);
        let tag = JobTag::parse(&event.tag);
        let load = tag.as_ref().map(|tag| tag.load(&event.data, &self.master));
        if load.is_some_and(|load| secrets::are_returned_by(&load) || secrets::may_be_quoted_by(&load)) {
            masking::withhold_return(&mut event.data);
        }
        let event = Event::from_raw(event, time, tag.map(|tag| tag.jid), None, self.master.clone());
        self.push(Record::Event(Arc::new(event)));
        self.totals.events += 1;
        self.flush_if_full().await
    }

    fn take_out_secrets(&self, event: &mut RawEvent) {
        self.redactor.event(event);
        masking::remove_purged(event, |jid| self.taps.purged.has(jid));
    }

    async fn masking(&mut self) -> Result<&Masking, Failure> {
        let masking = match self.masking.take() {
            Some(masking) => masking,
            None => {
                let keyring = Keyring::open(&self.secret_file)?;
                let checked = Admin::new(self.db.clone()).check_secret_file(&keyring).await;
                checked.map_err(|why| Failure::usage(format!("a secret return must be encrypted, but {why}")))?;
                Masking::new(self.redactor.clone(), keyring)
            }
        };
        Ok(self.masking.insert(masking))
    }

    fn push(&mut self, record: Record) {
        self.batch_bytes += record.weight();
        self.batch.push(record);
    }

    async fn flush_if_full(&mut self) -> Result<(), Failure> {
        if self.batch.len() >= BATCH_RECORDS || self.batch_bytes >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let ending = |record: &Record| if let Record::End { jid, .. } = record { Some(jid.clone()) } else { None };
        let mut batch = take(&mut self.batch);
        self.batch_bytes = 0;
        let stored = self.store.summaries(&batch.iter().filter_map(ending).collect::<Vec<_>>()).await?;
        self.totals.known += stored.len();
        // A job that is stored already keeps its own end, or may still be running.
        let stored: HashSet<_> = stored.iter().map(|job| &job.load.jid).collect();
        batch.retain(|record| ending(record).is_none_or(|jid| !stored.contains(&jid)));
        for part in batch.chunks(2 * BATCH_RECORDS) {
            self.taps.write_through(&*self.store, part).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), Failure> {
        self.flush().await?;
        fleet::note_import(&self.db).await?;
        self.progress.finish_and_clear();
        let Totals { jobs, known, returns, events, damaged, too_old } = self.totals;
        output!("jobs: {jobs} ({known} stored before), returns: {returns}, events: {events}, damaged: {damaged}");
        if too_old > 0 {
            note!("jobs older than --keep-jobs: {too_old}. Raise it, or a running saltgate removes them.");
        }
        Ok(())
    }
}

/// Salt's clients ask this of slow minions every few seconds, and saltgate has questions of its own. Such jobs are never
/// recorded.
fn is_probe(event: &RawEvent) -> bool {
    event.data["fun"] == "saltutil.find_job" || jobs::is_probe(&event.data)
}
