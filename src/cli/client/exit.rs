//! The exit statuses that only a client's commands have.

/// The gateway cannot be reached, or cannot say how a call went.
pub const NO_ANSWER: u8 = 3;
/// The job has no verdict yet.
pub const STILL_RUNNING: u8 = 4;

pub const HELP: &str =
    "Exit status: 0 succeeded or started, 1 failed or cancelled, 2 wrong or refused, 3 no answer, 4 still running.";
