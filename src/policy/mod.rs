//! Which calls may run: first by the caller's permissions, and then by the rules. Nothing outside this module can make
//! an [`Authorized`] call.

mod authorized;
mod authorizer;
mod decision;
#[cfg(test)]
mod differential;
mod enabled_clients;
mod error;
mod explain;
mod minions;
mod narrow;
mod reach;
mod revision;
mod rights;
mod rule_book;
mod rules;
mod side_calls;
mod start;
mod survey;
mod upgrade;

pub use self::{
    authorized::Authorized,
    decision::decide,
    enabled_clients::EnabledClients,
    error::PolicyError,
    explain::reasons,
    narrow::narrow,
    rights::check_right,
    rule_book::read_rules,
    rules::{Limit, LimitScope, Rules, Subject},
    side_calls::check as check_side_calls,
    start::Policy,
    survey::survey,
};
