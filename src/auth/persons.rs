//! Who counts as one person for an approval.

use super::{Auth, KEY, account::HOST};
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
    pub fn are_one_person(&self, first: &User, second: &User) -> bool {
        let (firsts, seconds) = (self.logins_behind(first), self.logins_behind(second));
        firsts.iter().any(|first| seconds.iter().any(|second| is_same(first, second)))
    }

    /// The user, and for a key everyone who was shown its token.
    fn logins_behind(&self, user: &User) -> Vec<User> {
        let state = self.0.cache.state();
        let key = state.accounts.get(user).filter(|_| user.eauth == KEY).map(|key| &key.stored);
        let holders = key.into_iter().flat_map(|key| key.made_by.iter().chain(&key.rotated_by));
        [user].into_iter().chain(holders).cloned().collect()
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
