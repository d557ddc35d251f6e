//! Splits a value into what repeats and what is new, and puts it together again, byte for byte. Nothing here does I/O.
//!
//! Each state of a run is a *piece*, with marks in the place of its number, its times and its minion's id. A *layout* lists a value's
//! pieces. The views `returns` and `events` do the same as `unpack`, in SQL.

mod event;
mod layout;
mod pack;
#[cfg(test)]
mod tests;
mod times;
mod unpack;

pub use self::{
    event::{fill_event, hollow_event, return_in},
    layout::{Digest, Layout, Ranges},
    pack::{MIN_PACKED_BYTES, Packed},
    times::Times,
    unpack::{Piece, Pieces, StoredValue},
};
