//! Plain types that every other part shares.

mod audit;
pub mod big_integers;
mod call;
mod clock;
pub mod document;
mod event;
mod jid;
mod job;
mod job_kind;
mod json;
mod load;
mod master;
mod reason;
pub mod rollout;
mod target;
mod time;
mod user;
pub mod yaml;

pub use audit::AuditRecord;
pub use call::{Batch, Call, Client, Functions, LocalOptions, SshOptions};
pub use clock::{JidClock, Span};
pub use event::{Event, EventId, RawEvent};
pub use jid::Jid;
pub use job::{
    Counts, Encrypted, End, Failure, Job, JobStatus, JobSummary, MASK, MASTER, Progress, ResultStatus, Return,
    RolloutCounts, TRIMMED, UNKNOWN_MINIONS, Verdict,
};
pub use job_kind::JobKind;
pub use json::{Json, MAX_DEPTH, Map, depth, has_text, present};
pub use load::{Authority, Cause, Load, LoadOptions, Origin, Purpose};
pub use master::{MasterAddress, MasterChoice, MasterName, Part, PartStatus};
pub use reason::{Note, Notes, Reason};
pub use target::{Expression, Target, TargetType};
pub use time::Timestamp;
pub use user::{Owner, Secret, User};
