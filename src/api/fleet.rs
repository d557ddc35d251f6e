//! Minions, and the filters of the fleet. Its counts are `fleet`'s own `Summary` and `StateCount`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::page::{Limit, Page};
use crate::{
    fleet::{Filter, MinionReport, PackageCount, PackageFilter, Presence},
    jobs::LastJob,
    model::{MasterName, Target, TargetType, Timestamp},
    salt::state_run::Health,
};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Minion {
    #[serde(flatten)]
    pub facts: MinionReport,
    /// By function, as far as you may see them. A list has only the function that it was asked for.
    pub last_jobs: BTreeMap<String, LastJob>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MinionPage {
    #[serde(flatten)]
    pub page: Page<Minion>,
    /// On all pages.
    pub total: usize,
    /// How many more the target may or may not mean: their grains are not known, or not yours to see. With `package`,
    /// also those whose packages are not.
    pub undecided: usize,
    /// With `below`: how many are left out only because their version has an epoch, such as `1:`, and it has none.
    /// Absent if none is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub higher_epoch: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PackagePage {
    #[serde(flatten)]
    pub page: Page<PackageCount>,
    /// How many minions may have more than is listed: they have never listed their packages, or those are not yours to see.
    pub unknown: usize,
    /// When the oldest of the other minions' lists was made.
    #[schema(required)]
    pub oldest_list: Option<Timestamp>,
    /// How many minions are left out only because their version has an epoch, such as `1:`, and `below` has none.
    pub higher_epoch: u64,
}

pub fn example() -> serde_json::Value {
    let jid = "20261225040856123456";
    let time = "2026-12-25T04:08:56.204800Z";
    json!({
        "id": "web1", "master": "east", "accepted": true, "last_seen": time, "last_heard": time,
        "presence": "up", "presence_since": time, "health": "in_sync", "grains": {"os": "Debian"},
        "last_state_run": {"jid": jid, "ended_at": time, "test": false, "changed": 2, "failed": 0},
        "last_jobs": {"state.apply": {"jid": jid, "status": "succeeded", "ended_at": time}},
    })
}

/// Declares a query that has the fleet's filters after its own fields. Serde cannot flatten one into a query string
/// and still refuse unknown fields.
macro_rules! filtered_query {
    ($(#[$doc:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Default, Serialize, Deserialize, IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            $($own)*
            /// Only the minions that a call with this target would go to.
            pub tgt: Option<String>,
            pub tgt_type: Option<TargetType>,
            /// Only this master's minions.
            pub master: Option<MasterName>,
            pub presence: Option<Presence>,
            pub health: Option<Health>,
            /// Last heard before this time, or never.
            pub seen_before: Option<Timestamp>,
            /// Any part of the id, in any letter case.
            pub search: Option<String>,
            /// With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them.
            pub grain: Option<String>,
            pub value: Option<String>,
            /// The id of a state that failed or drifted in the last highstate.
            pub state: Option<String>,
            /// The SLS of such a state.
            pub sls: Option<String>,
            /// Only the minions that have this package, or one that matches a glob. It takes the right to run `pkg.list_pkgs`.
            pub package: Option<String>,
            /// Only the versions of the package that are lower than this, as dpkg or rpm orders them.
            pub below: Option<String>,
        }

        impl TryFrom<&$name> for Filter {
            type Error = &'static str;

            fn try_from(query: &$name) -> Result<Self, Self::Error> {
                if query.grain.is_some() != query.value.is_some() {
                    return Err("grain, value: give both or neither");
                } else if query.below.is_some() && query.package.is_none() {
                    return Err("below: it is a package's version, so give package too");
                }
                let package = query.package.as_ref().map(|name| PackageFilter::new(name, query.below.clone()));
                Ok(Self {
                    target: query.tgt.as_ref().map(|tgt| Target::new(tgt, query.tgt_type.unwrap_or_default())),
                    master: query.master.clone(),
                    presence: query.presence,
                    health: query.health,
                    seen_before: query.seen_before,
                    search: query.search.clone(),
                    grain: query.grain.clone().zip(query.value.clone()),
                    state: query.state.clone(),
                    sls: query.sls.clone(),
                    package: package.transpose()?,
                })
            }
        }
    };
}

filtered_query! {
    /// The filters alone. A client may add them to any of the queries below.
    struct FilterQuery {}
}

filtered_query! {
    struct MinionsQuery {
        #[serde(default)]
        #[param(inline, required = false)]
        pub limit: Limit,
        /// The `next` of the page before.
        pub cursor: Option<String>,
        /// Show each minion's last job of this function, or of each that matches a glob.
        pub fun: Option<String>,
        /// Show these grains, joined by commas. It takes the right to run `grains.items`.
        pub grains: Option<String>,
    }
}

filtered_query! {
    struct CountQuery {
        /// Count the minions by this grain, such as `os` or `os_info:id`. It takes the right to run `grains.items`.
        pub by: Option<String>,
        /// The most groups.
        #[serde(default)]
        #[param(inline, required = false)]
        pub limit: Limit,
    }
}

filtered_query! {
    struct PackagesQuery {
        /// A package's name, or a glob: all unless it is given.
        pub name: Option<String>,
        #[serde(default)]
        #[param(inline, required = false)]
        pub limit: Limit,
        /// The `next` of the page before.
        pub cursor: Option<String>,
    }
}

filtered_query! {
    struct StatesQuery {
        #[serde(default)]
        #[param(inline, required = false)]
        pub limit: Limit,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MinionQuery {
    /// The minion of this master, where several have its id.
    pub master: Option<MasterName>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunningQuery {
    /// A glob of the minions to ask: all unless it is given.
    pub tgt: Option<String>,
    /// Whose minions: your own master's, or else that of the replica which takes the request, unless it is given.
    pub master: Option<MasterName>,
}
