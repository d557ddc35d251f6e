//! Rules: limits that hold for every caller, after the ACL has allowed a call.

mod compiled;
mod document;
mod limit;
mod period;
mod rule;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::{
    compiled::Rules,
    document::has_eauth,
    limit::{Limit, LimitScope},
    verdict::{Binding, Denied, Subject, Survey},
};
