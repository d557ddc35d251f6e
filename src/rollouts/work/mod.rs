//! What a rollout asks of masters and minions. Its previews and checks are jobs of their own, with it as their parent.

mod busy;
mod check;
mod children;
mod context;
mod prepare;
mod preview;
mod publish;
mod rights;

pub use self::{
    context::{Context, FirstWave, Member, Report},
    prepare::pings_first,
};
