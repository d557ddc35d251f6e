//! The audit trail: one log record for each login, logout, call and refusal.
//!
//! What a user wrote goes into fields of type `str`, which every log format quotes. No argument's value goes in.

use std::net::IpAddr;

use super::{Authorized, Principal};
use crate::model::{Jid, User};

/// The most of any one text that a record holds.
const MAX_TEXT_BYTES: usize = 1024;

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

macro_rules! record {
    ($action:literal, $user:expr, $from:expr $(, $field:ident = $value:expr)*) => {{
        let (user, from): (Option<&User>, Option<IpAddr>) = ($user, $from);
        tracing::info!(
            target: "audit",
            user = user.map(|user| clip(&user.name)),
            eauth = user.map(|user| clip(&user.eauth)),
            from = from.map(display),
            $($field = $value,)*
            $action
        )
    }};
}

pub(super) fn login(principal: &Principal) {
    record!("login", Some(principal.user()), principal.address());
}

pub(super) fn logout(principal: &Principal) {
    record!("logout", Some(principal.user()), principal.address());
}

pub fn call(authorized: &Authorized, jid: &Jid) {
    let (principal, call) = (authorized.principal(), authorized.call());
    record!(
        "call",
        Some(principal.user()),
        principal.address(),
        client = display(call.client),
        fun = clip(&call.fun.to_string()),
        tgt = call.target.as_ref().map(ToString::to_string).as_deref().map(clip),
        tgt_type = call.target.as_ref().map(|target| display(target.tgt_type)),
        jid = display(jid)
    );
}

/// Something other than a call that changes things: `what` is such as `cancel`, and `subject` its jid, tag or name.
pub fn act(principal: &Principal, what: &str, subject: &str) {
    record!("act", Some(principal.user()), principal.address(), what = clip(what), subject = clip(subject));
}

/// A refusal of someone who is logged in.
pub fn denial(principal: &Principal, what: &str, why: &str) {
    refusal(Some(principal.user()), principal.address(), what, why);
}

pub fn refusal(user: Option<&User>, from: Option<IpAddr>, what: &str, why: &str) {
    record!("refusal", user, from, what = clip(what), why = clip(why));
}
