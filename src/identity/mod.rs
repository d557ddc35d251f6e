//! Who a caller is, and which permissions they have. Nothing outside this module can make a [`Principal`].

mod account;
mod accounts;
pub mod acl;
mod admin;
mod belongings;
mod cache;
mod delegation;
mod delegations;
mod directories;
mod eauths;
mod error;
mod external_auth;
mod grant;
mod jwt;
mod keyring;
mod last_login;
mod master_eauth;
mod mirror;
mod oidc;
mod password;
mod persons;
mod principal;
mod sessions;
mod sign_ons;
mod snapshot;
mod stand_ins;
mod start;
mod store;
#[cfg(test)]
mod tests;
mod throttle;
mod tokens;
mod write_back;

pub use self::{
    account::Account,
    admin::{Admin, AdminError, Change, Expiry},
    belongings::Belongings,
    delegation::{Delegation, Support},
    eauths::{KEY, LOCAL, OIDC, is_own_eauth},
    error::{IdentityError, Lapse},
    external_auth::ExternalAuth,
    keyring::{Keyring, random_bytes, random_token},
    oidc::{Callback, Progress, check_oidc, read_oidc_acl},
    principal::Principal,
    sessions::Session,
    stand_ins::StandIns,
    start::Identity,
};
