//! What a rollout asks of masters and minions. Its previews, checks and steps are jobs of their own, with it as their parent.

mod busy;
mod check;
mod children;
mod context;
mod places;
mod prepare;
mod preview;
mod publish;
mod recent_pings;
mod rights;
mod rollback;
mod step;

pub use self::{
    context::{Context, FirstWave, Member, Report, RolledBack},
    prepare::pings_first,
};
