//! Stores what returns tell of minions: their changes and their packages.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    changes::{Changes, NewChange},
    packages::{PackageTable, Update},
};
use crate::{
    db::{Db, Insert},
    model::Findings,
    returner::{Record, StoreError, Tap},
    tasks::Offload,
};

pub struct FindingsTap {
    db: Db,
}

impl FindingsTap {
    pub fn new(db: Db) -> Self {
        Self { db }
    }
}

#[async_trait]
impl Tap for FindingsTap {
    async fn write(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError> {
        static PREPARING: Offload = Offload::new(2);
        let own = |record: &Record| if let Record::Findings(own) = record { Some(own.clone()) } else { None };
        let all = Vec::<Arc<Findings>>::from_iter(records.iter().filter_map(own));
        if !all.is_empty() {
            let prepare = move || {
                let changes = all.iter().flat_map(|own| own.states.iter().map(|state| NewChange::of_state(own, state)));
                (changes.collect(), Vec::from_iter(all.iter().filter_map(|own| Update::of(own))))
            };
            let (changes, updates) = PREPARING.run(prepare).await;
            Changes { db: &self.db }.insert(changes).await?;
            PackageTable { db: &self.db }.write(&updates).await?;
        }
        Ok(Vec::new())
    }
}
