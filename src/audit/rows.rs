//! Records as rows of the trail's tables.

use serde::Deserialize;
use serde_json::json;
use sqlx::AssertSqlSafe;

use super::sets::{MAX_SMALL_SET, NewSets, target_of};
use crate::{
    db::{Db, Insert},
    model::{AuditRecord, CallOutcome},
};

/// The values of a row, in the order of its table's columns below.
type Row<const COLUMNS: usize> = [Option<String>; COLUMNS];

#[derive(Default)]
pub struct Rows {
    records: Vec<Row<6>>,
    targets: Vec<Row<4>>,
    outcomes: Vec<Row<3>>,
    /// Store these first.
    pub sets: NewSets,
}

/// Postgres's text cannot hold NUL. The record itself is JSON, which can.
pub fn column(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl Rows {
    pub fn add(&mut self, mut record: AuditRecord) {
        let id = Some(record.id.to_string());
        let jid = record.jid.as_ref().map(ToString::to_string);
        let username = record.user.as_ref().map(|user| column(&user.name));
        let minions = std::mem::take(&mut record.minions);
        let targets = match minions.len() {
            ..=MAX_SMALL_SET => minions.iter().map(|minion| target_of(minion)).collect(),
            _ => vec![self.sets.add(minions, true)],
        };
        let targets = targets.into_iter().filter(|_| jid.is_some());
        self.targets.extend(targets.map(|target| [Some(target), id.clone(), jid.clone(), username.clone()]));
        match record.what.as_str() {
            AuditRecord::MORE_MINIONS => {}
            AuditRecord::OUTCOME => {
                self.share_results(&mut record);
                self.outcomes.push([jid, id, Some(json!(record).to_string())]);
            }
            what => {
                let eauth = record.user.as_ref().map(|user| column(&user.eauth));
                self.records.push([id, Some(column(what)), eauth, username, jid, Some(json!(record).to_string())]);
            }
        }
    }

    fn share_results(&mut self, record: &mut AuditRecord) {
        let Ok(mut outcome) = CallOutcome::deserialize(&record.detail) else { return };
        for group in outcome.results.iter_mut().filter(|group| group.minions.len() > MAX_SMALL_SET) {
            group.set = Some(self.sets.add(std::mem::take(&mut group.minions), false));
        }
        record.detail = json!(outcome);
    }

    /// Running them again changes nothing.
    pub fn inserts(&mut self, db: &Db) -> Vec<Insert> {
        let records = insert(db, "audit (id, what, eauth, username, jid, record)", &mut self.records);
        let targets = insert(db, "audit_targets (target, id, jid, username)", &mut self.targets);
        let outcomes = insert(db, "audit_outcomes (jid, id, outcome)", &mut self.outcomes);
        [records, targets, outcomes].into_iter().flatten().collect()
    }
}

fn insert<const COLUMNS: usize>(db: &Db, table: &str, rows: &mut [Row<COLUMNS>]) -> Option<Insert> {
    rows.first()?;
    // Two replicas may write the same rows, and must lock them in one order.
    rows.sort_unstable();
    let values = Vec::from_iter((0..COLUMNS).map(|at| format!("value ->> {at}"))).join(", ");
    let text = format!("INSERT INTO {table} SELECT {values} FROM {} WHERE TRUE ON CONFLICT DO NOTHING", db.items("$1"));
    let rows = Vec::from_iter(rows.iter().map(|row| &row[..]));
    Some(Insert::new(db, AssertSqlSafe(text), serde_json::to_string(&rows).ok()?))
}
