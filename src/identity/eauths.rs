//! The names of saltgate's own eauths.

/// The eauth of local users.
pub const LOCAL: &str = "local";
/// The eauth of API keys.
pub const KEY: &str = "key";
/// The eauth of whoever runs a command on the host.
pub const HOST: &str = "host";
/// The eauth of the OpenID Connect provider's users.
pub const OIDC: &str = "oidc";

/// Whether an eauth is one of saltgate's, whose users are the same on every master.
pub fn is_own_eauth(eauth: &str) -> bool {
    [LOCAL, KEY, OIDC].contains(&eauth)
}
