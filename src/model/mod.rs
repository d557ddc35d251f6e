//! Plain types that every other part shares, and the pure rules that go with them.

mod call;
mod event;
mod glob;
mod jid;
mod job;
mod json;
mod load;
mod salt_event;
mod target;
mod time;
mod user;
pub mod yaml;

pub use call::{Batch, Call, Client, Functions, LocalOptions};
pub use event::{Event, EventId, RawEvent};
pub use glob::Glob;
pub use jid::{Jid, JidClock};
pub use job::{Counts, End, Job, JobStatus, JobSummary, MASTER, ResultStatus, Return};
pub use json::{Json, MAX_DEPTH, Map, depth};
pub use load::{Authority, Load, Origin};
pub use salt_event::{JobTag, Stage};
pub use target::{Expression, Target, TargetType};
pub use time::Timestamp;
pub use user::{Secret, User};

pub mod arguments;
pub mod matcher;
pub mod python;
pub mod salt_view;
