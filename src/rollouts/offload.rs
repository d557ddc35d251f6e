use crate::tasks::Offload;

/// For what takes time in proportion to a fleet.
pub static LARGE_WORK: Offload = Offload::new(2);
