//! A restored database would bring back a key that was removed, a permission that was taken away, or a session that
//! was ended. The data folder's [mirror](crate::db::MirrorFile) has those changes, and they are repeated from there.

mod accounts;
mod logouts;

pub use self::{accounts::AccountMirror, logouts::LogoutMirror};
