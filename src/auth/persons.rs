//! Who counts as one person for an approval.

use super::{Auth, Principal, account::HOST};
use crate::model::User;

/// A login's name without its case and its domain, as `ann` of `Ann@example.com` and of `EXAMPLE\ann`.
fn bare(name: &str) -> String {
    let name = name.rsplit('\\').next().unwrap_or(name);
    name.split('@').next().filter(|bare| !bare.is_empty()).unwrap_or(name).trim().to_lowercase()
}

/// One name under two eauths is one person. The host knows only a name, and many people there are `root`, so two keys
/// that were made on the host are not one person's by that.
fn is_same(first: &User, second: &User) -> bool {
    bare(&first.name) == bare(&second.name) && !(first.eauth == HOST && second.eauth == HOST)
}

impl Auth {
    /// Whether the caller is the one who did something earlier. `holders` are those that a key had then, since it may
    /// be gone by now.
    pub fn are_one_person(&self, caller: &Principal, earlier: &User, holders: &[User]) -> bool {
        let callers = self.logins_behind(caller.user());
        let earliers = self.logins_behind(earlier);
        callers.iter().any(|own| earliers.iter().chain(holders).any(|other| is_same(own, other)))
    }

    /// The user, and for a key its present holders.
    fn logins_behind(&self, user: &User) -> Vec<User> {
        let holders = self.0.cache.state().accounts.get(user).map(|account| account.stored.holders());
        [user.clone()].into_iter().chain(holders.into_iter().flatten()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_name_is_one_person_whatever_its_eauth_case_and_domain() {
        let ann = User::new("local", "ann");
        for (eauth, name, is_ann) in [
            ("pam", "ann", true),
            ("oidc", "Ann@example.com", true),
            ("ldap", r"EXAMPLE\ANN", true),
            ("host", "ann", true),
            ("pam", "anne", false),
            ("oidc", "bob@ann", false),
        ] {
            assert_eq!(is_same(&ann, &User::new(eauth, name)), is_ann, "{eauth}:{name}");
        }
        assert!(!is_same(&User::new(HOST, "root"), &User::new(HOST, "root")));
    }
}
