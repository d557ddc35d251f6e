//! Who counts as one person for an approval.

use super::eauths::HOST;
use crate::model::User;

/// A login's name without its case and its domain, as `ann` of `Ann@example.com` and of `EXAMPLE\ann`.
fn bare(name: &str) -> String {
    let name = name.rsplit('\\').next().unwrap_or(name);
    name.split('@').next().filter(|bare| !bare.is_empty()).unwrap_or(name).trim().to_lowercase()
}

/// One name under two eauths is one person. Two names from the host are never one, since many people there are `root`.
pub fn is_same(first: &User, second: &User) -> bool {
    bare(&first.name) == bare(&second.name) && !(first.eauth == HOST && second.eauth == HOST)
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
