//! One eauth of `external_auth`: which permissions go to which users and groups.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use super::{list::Acl, pattern::Matching};
use crate::{
    model::Map,
    salt::{Glob, python},
};

/// How many combinations of entries are kept compiled.
const MAX_COMPILED: usize = 256;

pub struct Directory {
    entries: Vec<(Grantee, Vec<Value>)>,
    /// Salt's `permissive_acl`. Its manual gives `*` to everyone then, but the master gives it to nobody.
    permissive: bool,
    matching: Matching,
    /// As it was read.
    pub source: Map,
    compiled: Mutex<HashMap<Vec<usize>, Arc<Acl>>>,
}

enum Grantee {
    Anyone,
    Users(String, Option<Glob>),
    Group(String),
}

/// Keys that begin with `^` are the eauth module's own settings.
fn is_setting(key: &str) -> bool {
    key.starts_with('^')
}

/// In the order of salt-api's login: strings first, and each entry once.
pub fn sort_perms(mut perms: Vec<Value>) -> Vec<Value> {
    perms.sort_by_cached_key(|entry| (!entry.is_string(), python::text(entry).into_owned()));
    perms.dedup();
    perms
}

impl Grantee {
    fn new(key: String) -> Self {
        match key.as_str() {
            "*" => Self::Anyone,
            group if group.ends_with('%') => Self::Group(group.trim_end_matches('%').to_owned()),
            users => Self::Users(users.to_owned(), Some(Glob::new(users))),
        }
    }

    fn names(&self, user: &str) -> bool {
        matches!(self, Self::Users(name, glob) if name == user || glob.as_ref().is_some_and(|glob| glob.matches(user)))
    }

    fn is_group(&self, group: &str) -> bool {
        matches!(self, Self::Group(own) if own == group)
    }
}

impl Directory {
    pub fn new(entries: Map) -> Self {
        let entry = |(key, perms): (String, Value)| (Grantee::new(key), perms.as_array().cloned().unwrap_or_default());
        let source = entries.clone();
        let entries = entries.into_iter().filter(|(key, _)| !is_setting(key)).map(entry).collect();
        Self { entries, source, permissive: false, matching: Matching::Exact, compiled: Mutex::default() }
    }

    /// Salt's manual allows a glob of users, but the master matches such a key to nobody.
    pub fn of_master(entries: Map, permissive: bool) -> Self {
        let mut directory = Self { permissive, matching: Matching::Salt, ..Self::new(entries) };
        for (grantee, _) in &mut directory.entries {
            if let Grantee::Users(_, glob) = grantee {
                *glob = None;
            }
        }
        directory
    }

    /// The first thing that is wrong, if anything is.
    pub fn validate(entries: &Map, matching: Matching) -> Result<(), String> {
        entries.iter().filter(|(key, _)| !is_setting(key)).try_for_each(|(key, perms)| {
            let perms = perms.as_array().ok_or_else(|| "give a list of permissions".to_owned());
            perms.and_then(|perms| Acl::validate(perms, matching)).map_err(|problem| format!("{key}: {problem}"))
        })
    }

    /// Whether an entry other than `*` is for this user.
    pub fn names(&self, user: &str) -> bool {
        self.entries.iter().any(|(grantee, _)| grantee.names(user))
    }

    /// Those of the groups that have an entry.
    pub fn known_groups(&self, groups: &[String]) -> Vec<String> {
        groups.iter().filter(|group| self.entries.iter().any(|(grantee, _)| grantee.is_group(group))).cloned().collect()
    }

    pub fn acl(&self, user: &str, groups: &[String]) -> Arc<Acl> {
        let applies = |grantee: &Grantee| match grantee {
            Grantee::Anyone => !self.permissive && !self.names(user),
            _ => grantee.names(user) || groups.iter().any(|group| grantee.is_group(group)),
        };
        let chosen: Vec<usize> = (0..self.entries.len()).filter(|&at| applies(&self.entries[at].0)).collect();
        let mut compiled = self.compiled.lock();
        if compiled.len() >= MAX_COMPILED && !compiled.contains_key(&chosen) {
            compiled.clear();
        }
        let compile = |chosen: &Vec<usize>| {
            let perms = chosen.iter().flat_map(|&at| self.entries[at].1.clone()).collect();
            Arc::new(Acl::new(sort_perms(perms), self.matching))
        };
        compiled.entry(chosen).or_insert_with_key(compile).clone()
    }
}
