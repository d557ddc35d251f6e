//! Rollouts: calls that go out in waves, wait for an approval or a time, and outlive the process that took them.
//!
//! `state` decides. A `driver` stores what it decides and tells the job, and `work` talks to the minions. The driver
//! runs during a `turn` of the replica that holds the rollout's lease.

mod accept;
mod approvers;
mod control;
mod definition;
mod driver;
mod error;
mod exclusive;
mod known_minions;
mod offload;
mod order;
mod places;
mod retention;
mod rollback;
mod service;
mod settle;
mod state;
mod store;
mod turn;
mod turn_view;
mod upgrade;
mod view;
mod work;

pub use self::{
    error::RolloutError,
    places::{FleetMinion, FleetSource, HoldReport, PlacesReport, PoolReport, Unavailable, UnavailableState},
    service::Rollouts,
    view::{PlanGroup, Progress, ShownStage},
};
