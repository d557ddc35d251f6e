//! Limits across jobs: the places of `max_unavailable`, the holds of `exclusive`, and drained minions.
//!
//! They are rows in the database, written in the transactions of the rollouts' ledgers. `state::occupancy` decides who
//! may have a place.

mod bounds;
mod holds;
mod population;
mod presence;
mod report;
mod rows;
mod service;
mod writes;

pub use self::{
    bounds::Bounds,
    holds::{Hold, Holds},
    population::{FleetMinion, FleetSource},
    report::{HoldReport, PlacesReport, PoolReport, Unavailable, UnavailableState},
    service::Places,
    writes::{Drainable, PlaceChanges, release_all},
};
