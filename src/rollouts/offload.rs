use crate::tasks::Offload;

/// Runs work whose time grows with the size of the fleet.
pub static LARGE_WORK: Offload = Offload::new(2);
