//! Reads packages out of the returns of `pkg` functions and states, and orders their versions.

use std::{cmp::Ordering, collections::BTreeMap};

use serde_json::Value;

use crate::model::TRIMMED;

/// A minion writes its own list, so what is kept of it is limited. Debian has no longer names or versions.
pub const MAX_PACKAGES: usize = 30_000;
const MAX_TEXT_BYTES: usize = 1024;

pub fn is_changed_by(fun: &str) -> bool {
    const CHANGERS: &str =
        "install remove purge upgrade update downgrade reinstall group_install groupinstall autoremove";
    fun.strip_prefix("pkg.").is_some_and(|name| CHANGERS.split(' ').any(|own| own == name))
}

pub fn is_changed_by_state(fun: &str) -> bool {
    const CHANGERS: &str = "installed latest removed purged uptodate group_installed patch_installed";
    fun.strip_prefix("pkg.").is_some_and(|name| CHANGERS.split(' ').any(|own| own == name))
}

/// Each package's versions, joined by commas. `None` for anything else, such as an error or a list that Salt trimmed.
pub fn list_in(value: &Value) -> Option<BTreeMap<String, String>> {
    let packages = value.as_object().filter(|packages| (1..=MAX_PACKAGES).contains(&packages.len()))?;
    let package = |(name, own): (&String, &Value)| Some((plain(name)?.to_owned(), versions_in(own)?));
    packages.iter().map(package).collect()
}

/// The versions that each package has after a change. They are empty for one that was removed.
pub fn edits_in(changes: &Value) -> BTreeMap<String, String> {
    // A purge on Debian tells apart what was installed and what had only left its settings.
    let is_purge =
        changes["installed"].is_object() && changes["removed"].is_object() && changes["installed"].get("new").is_none();
    let changes = if is_purge { &changes["installed"] } else { changes };
    let edit = |(name, change): (&String, &Value)| {
        // A hold is reported as a change to the version `hold`.
        let versions = versions_in(change.get("old").and(change.get("new"))?)?;
        let is_version = versions.is_empty() || versions.contains(|c: char| c.is_ascii_digit());
        Some((plain(name)?.to_owned(), versions)).filter(|_| is_version)
    };
    changes.as_object().into_iter().flatten().filter_map(edit).take(MAX_PACKAGES).collect()
}

fn plain(text: &str) -> Option<&str> {
    Some(text).filter(|text| text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control) && *text != TRIMMED)
}

/// Salt gives a text, a list with `versions_as_list`, or a list of maps with `attr`.
fn versions_in(value: &Value) -> Option<String> {
    let versions = match value {
        Value::String(text) => text.clone(),
        Value::Array(each) => each.iter().map(versions_in).collect::<Option<Vec<_>>>()?.join(","),
        Value::Object(parts) => {
            let part = |name: &str| parts.get(name).and_then(Value::as_str).filter(|part| !part.is_empty());
            let epoch = part("epoch").filter(|epoch| *epoch != "0").map(|epoch| format!("{epoch}:"));
            // Without `epoch` and `release` among the attributes, it is only a part of the version.
            parts.get("epoch").and(parts.get("release"))?;
            let release = part("release").map(|release| format!("-{release}"));
            format!("{}{}{}", epoch.unwrap_or_default(), part("version")?, release.unwrap_or_default())
        }
        _ => return None,
    };
    plain(&versions).map(str::to_owned)
}

/// Whose rules order a minion's versions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Dpkg,
    Rpm,
}

impl Order {
    pub const ALL: [Self; 2] = [Self::Dpkg, Self::Rpm];
    /// The values of the grain `os_family` whose packages are rpm's.
    pub const RPM_FAMILIES: [&str; 5] = ["RedHat", "Suse", "Mandriva", "openEuler", "Photon"];

    /// rpm's rules take any text, so they also order what dpkg would refuse.
    pub fn compare(self, one: &str, other: &str) -> Ordering {
        match Some(self).filter(|order| *order == Self::Dpkg).and_then(|_| debian(one).zip(debian(other))) {
            Some((one, other)) => one.cmp(&other),
            None => rpm_version::rpm_evr_compare(one, other),
        }
    }
}

fn debian(text: &str) -> Option<debversion::Version> {
    let mut version: debversion::Version = text.parse().ok()?;
    // To dpkg a missing number is 0, so `1a` equals `1a0`. The crate would put it first.
    for part in [Some(&mut version.upstream_version), version.debian_revision.as_mut()].into_iter().flatten() {
        part.extend((!part.ends_with(|c: char| c.is_ascii_digit())).then_some('0'));
    }
    Some(version)
}

/// `None` if the version has no epoch.
pub fn without_epoch(version: &str) -> Option<&str> {
    version.split_once(':').filter(|(epoch, _)| epoch.parse::<u32>().is_ok()).map(|(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::json;

    use super::*;

    #[test]
    fn versions_are_ordered_as_dpkg_orders_them() {
        let mut random = fastrand::Rng::with_seed(24);
        let mut part = |most: usize| {
            let pieces = ["0", "1", "2", "10", "007", ".", ".", "~", "+", "a", "Z", "rc", "99999999999999999999999"];
            String::from_iter((0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]))
        };
        let mut versions = Vec::from(
            ["3.0.14", "3.0.14-1~deb12u2", "3.0.9-1", "1a", "1a0", "1-0", "1", "1-a", "1-a0"].map(String::from),
        );
        for number in 0..300 {
            let epoch = ["", "", "", "0:", "1:"][number % 5];
            let revision = Some(part(4)).filter(|own| !own.is_empty()).map(|own| format!("-{own}"));
            versions.push(format!("{epoch}1{}{}", part(5), revision.unwrap_or_default()));
        }
        versions.sort_by(|one, other| Order::Dpkg.compare(one, other));
        for pair in versions.windows(2) {
            let relation = if Order::Dpkg.compare(&pair[0], &pair[1]).is_eq() { "eq" } else { "lt" };
            let dpkg = Command::new("dpkg").args(["--compare-versions", &pair[0], relation, &pair[1]]).status();
            assert!(dpkg.unwrap().success(), "{} {relation} {}", pair[0], pair[1]);
        }
    }

    #[test]
    fn rpm_has_an_order_of_its_own() {
        for (one, other) in
            [("1.0a", "1.0.1"), ("1.0~rc1", "1.0"), ("1.0", "1.0^git1"), ("3.2.2-6.el9_5", "1:3.0.7-27.el9")]
        {
            assert!(Order::Rpm.compare(one, other).is_lt(), "{one} {other}");
        }
        assert!(Order::Rpm.compare("1.a", "1.1").is_lt() && Order::Dpkg.compare("1.a", "1.1").is_gt());
    }

    #[test]
    fn each_form_of_a_list_and_of_a_change_is_read() {
        let with_attributes = json!([{"epoch": "1", "version": "3.0.7", "release": "27.el9", "arch": "x86_64"}]);
        let list = list_in(&json!({"a": "1,2", "b": ["1", "2"], "c": with_attributes}));
        assert_eq!(json!(list), json!({"a": "1,2", "b": "1,2", "c": "1:3.0.7-27.el9"}));
        for other in [json!("ERROR"), json!({"a": TRIMMED}), json!({"a": [{"version": "1"}]}), json!({})] {
            assert_eq!(list_in(&other), None, "{other}");
        }
        let changes =
            json!({"a": {"old": "1", "new": ""}, "b": {"old": "", "new": "2"}, "c": {"old": "install", "new": "hold"}});
        assert_eq!(json!(edits_in(&changes)), json!({"a": "", "b": "2"}));
        let purge = json!({"installed": {"a": {"old": "1", "new": ""}}, "removed": {"b": {"old": "", "new": "1"}}});
        assert_eq!(json!(edits_in(&purge)), json!({"a": ""}));
    }
}
