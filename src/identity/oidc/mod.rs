//! An OpenID Connect provider: its bearer tokens, and sign-ons there.

mod issuer;
mod oauth;
mod provider;
mod sign_on;
mod token;

pub use self::{
    provider::{Provider, check_oidc, read_oidc_acl},
    sign_on::{Callback, Invitation, Progress, SignOnClient},
};
