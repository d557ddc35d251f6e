//! Salt's formats, as pure functions over bytes.

pub mod event;
pub mod msgpack;
mod token;
pub mod zmtp;

pub use token::{Damaged, Extent};

/// The largest event or reply that is held in memory.
pub const MAX_FRAME: usize = 256 << 20;
