//! Makes the calls that an earlier release recorded searchable by their minions.

use super::{sets::minions_in, trail::Trail};
use crate::{
    db::{Conversion, DbError, FromRow, Row, sql},
    model::{AuditRecord, EventId, User},
};

pub const TARGETS: Conversion = Conversion("audit targets");

const ROWS_PER_STEP: usize = 2_000;
/// A set's names are read once for each call to it.
const BYTES_PER_STEP: usize = 16 << 20;

struct OldRow {
    id: String,
    minions: Option<String>,
    /// The record that adds its minions to its call.
    record: Option<AuditRecord>,
}

impl FromRow for OldRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let call = row.get::<Option<String>>("call")?.and_then(|id| id.parse::<EventId>().ok());
        let user = row.get::<Option<String>>("caller")?.map(|name| User::new("", name));
        let jid = row.get("jid")?;
        let record = call.map(|id| AuditRecord { id, jid, ..AuditRecord::new(AuditRecord::MORE_MINIONS, user, None) });
        Ok(Self { id: row.get("id")?, minions: row.get("minions")?, record })
    }
}

impl Trail {
    /// Gives the position for the next step, or `None` at the end. The first position is empty.
    pub async fn index_targets(&self, after: &str) -> Result<Option<String>, DbError> {
        let select = sql("SELECT id, jid, minions,
                (SELECT min(id) FROM audit WHERE jid = old.jid AND what || '' = 'call') AS call,
                (SELECT min(username) FROM audit WHERE jid = old.jid AND what || '' = 'call') AS caller
            FROM audit AS old WHERE id > $1 ORDER BY id LIMIT $2");
        let select = select.bind(after).bind(ROWS_PER_STEP).keep_plan(false);
        let rows: Vec<OldRow> = select.all(&self.db).await?;
        let sets = self.sets.names(rows.iter().filter_map(|row| row.minions.as_ref()), BYTES_PER_STEP).await?;
        let mut records = Vec::new();
        let mut last = None;
        let mut bytes = 0;
        for OldRow { id, minions, record } in rows {
            if let Some((record, names)) = record.zip(minions.and_then(|digest| sets.get(&digest))) {
                let Some(names) = names.as_ref().filter(|_| bytes < BYTES_PER_STEP) else { break };
                bytes += names.len();
                records.push(AuditRecord { minions: minions_in(names), ..record }.into());
            }
            last = Some(id);
        }
        for insert in self.prepare(records).await? {
            insert.query().untimed().execute(&self.db).await?;
        }
        Ok(last)
    }
}
