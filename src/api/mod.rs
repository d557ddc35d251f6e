//! The requests and replies of `/v1`. The routes in `http` and the commands in `cli` both use these types.

pub mod accounts;
pub mod actions;
pub mod audit;
pub mod calls;
pub mod changes;
pub mod events;
pub mod fleet;
pub mod jobs;
pub mod maintenance;
pub mod page;
pub mod permissions;
pub mod problem;
pub mod results;
pub mod rollouts;
pub mod rules;
pub mod session;
pub mod sso;
pub mod stacks;
pub mod text;
pub mod wait;
pub mod webhooks;

/// This header is on every reply from a restore of the database until an admin resumes its work.
pub const WORK_HELD: &str = "saltgate-work-held";
