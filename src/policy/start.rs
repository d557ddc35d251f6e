//! Puts the parts together.

use std::sync::Arc;

use super::{authorizer::Authorizer, minions::Minions, reach::Reach, rule_book::RuleBook};
use crate::{
    cluster::Masters,
    db::DbError,
    engine::{Inventory, salt::MasterConfig},
    identity::StandIns,
    tasks::Tasks,
};

pub struct Policy {
    pub calls: Authorizer,
    pub reach: Arc<Reach>,
    pub rules: Arc<RuleBook>,
}

impl Policy {
    pub async fn start(
        master: Option<&MasterConfig>,
        masters: Arc<Masters>,
        engine: Arc<dyn Inventory>,
        stand_ins: StandIns,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        let rules = RuleBook::start(masters.replica.db.clone(), masters.replica.data_dir(), tasks).await?;
        let nodegroups = master.map(|master| master.nodegroups.clone()).unwrap_or_default();
        let minions = Minions::start(engine, masters.clone(), nodegroups);
        let reach = Arc::new(Reach { masters, minions: minions.clone() });
        let calls = Authorizer { reach: reach.clone(), minions, rules: rules.clone(), stand_ins };
        Ok(Arc::new(Self { calls, reach, rules }))
    }
}
