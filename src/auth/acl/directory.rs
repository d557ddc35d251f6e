//! One eauth of `external_auth`: which permissions go to which users and groups.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use super::Acl;
use crate::model::{Glob, Map, python};

/// How many combinations of entries are kept compiled.
const MAX_COMPILED: usize = 256;

pub struct Directory {
    entries: Vec<(Holder, Vec<Value>)>,
    /// Salt's `permissive_acl`. Its manual gives `*` to everyone then, but the master gives it to nobody.
    permissive: bool,
    compiled: Mutex<HashMap<Vec<usize>, Arc<Acl>>>,
}

enum Holder {
    Anyone,
    Users(String, Glob),
    Group(String),
}

/// Keys that begin with `^` are the eauth module's own settings.
fn is_setting(key: &str) -> bool {
    key.starts_with('^')
}

impl Holder {
    fn new(key: String) -> Self {
        match key.as_str() {
            "*" => Self::Anyone,
            group if group.ends_with('%') => Self::Group(group.trim_end_matches('%').to_owned()),
            users => Self::Users(users.to_owned(), Glob::new(users)),
        }
    }

    fn names(&self, user: &str) -> bool {
        matches!(self, Self::Users(name, glob) if name == user || glob.matches(user))
    }

    fn is_group(&self, group: &str) -> bool {
        matches!(self, Self::Group(own) if own == group)
    }
}

impl Directory {
    pub fn new(entries: Map, permissive: bool) -> Self {
        let entry = |(key, perms): (String, Value)| (Holder::new(key), perms.as_array().cloned().unwrap_or_default());
        let entries = entries.into_iter().filter(|(key, _)| !is_setting(key)).map(entry).collect();
        Self { entries, permissive, compiled: Mutex::default() }
    }

    /// The first thing that is wrong, if anything is.
    pub fn validate(entries: &Map) -> Result<(), String> {
        entries.iter().filter(|(key, _)| !is_setting(key)).try_for_each(|(key, perms)| {
            let perms = perms.as_array().ok_or_else(|| "give a list of permissions".to_owned());
            perms.and_then(|perms| Acl::validate(perms)).map_err(|problem| format!("{key}: {problem}"))
        })
    }

    /// Whether an entry other than `*` is for this user.
    pub fn names(&self, user: &str) -> bool {
        self.entries.iter().any(|(holder, _)| holder.names(user))
    }

    /// Those of the groups that have an entry.
    pub fn known_groups(&self, groups: &[String]) -> Vec<String> {
        groups.iter().filter(|group| self.entries.iter().any(|(holder, _)| holder.is_group(group))).cloned().collect()
    }

    pub fn acl(&self, user: &str, groups: &[String]) -> Arc<Acl> {
        let applies = |holder: &Holder| match holder {
            Holder::Anyone => !self.permissive && !self.names(user),
            _ => holder.names(user) || groups.iter().any(|group| holder.is_group(group)),
        };
        let chosen: Vec<usize> = (0..self.entries.len()).filter(|&at| applies(&self.entries[at].0)).collect();
        let mut compiled = self.compiled.lock();
        if compiled.len() >= MAX_COMPILED && !compiled.contains_key(&chosen) {
            compiled.clear();
        }
        let compile = |chosen: &Vec<usize>| {
            let mut perms: Vec<Value> = chosen.iter().flat_map(|&at| self.entries[at].1.clone()).collect();
            // The order of salt-api's login: strings first, and each entry once.
            perms.sort_by_cached_key(|entry| (!entry.is_string(), python::text(entry).into_owned()));
            perms.dedup();
            Arc::new(Acl::new(perms))
        };
        compiled.entry(chosen).or_insert_with_key(compile).clone()
    }
}
