//! Reads `master` and the files that it includes, and merges them as Salt does.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    config::ConfigError,
    model::{Map, yaml},
    salt::Glob,
};

const MAX_INCLUDE_DEPTH: usize = 16;

/// A key from `master.d/` replaces the whole of that key in `master`, and one from `include` replaces both.
pub fn read(dir: &Path) -> Result<Map, ConfigError> {
    let main = dir.join("master");
    let mut settings = if !main.exists() && dir.join("master.d").is_dir() { Map::new() } else { read_file(&main)? };
    let default_include = settings.get("default_include").cloned().unwrap_or_else(|| "master.d/*.conf".into());
    let include = settings.get("include").cloned().unwrap_or_default();
    for patterns in [default_include, include] {
        settings.extend(read_included(&patterns, &main, 0)?);
    }
    Ok(settings)
}

fn read_file(path: &Path) -> Result<Map, ConfigError> {
    let fault = |cause: String| ConfigError(format!("cannot read the master's config {}: {cause}", path.display()));
    let text = fs::read_to_string(path).map_err(|error| fault(error.to_string()))?;
    match yaml::parse(&text).map_err(|error| fault(error.to_string()))? {
        Value::Object(settings) => Ok(settings),
        Value::Null => Ok(Map::new()),
        _ => Err(fault("it must be a map of settings".into())),
    }
}

/// The files of one include are merged in depth, lists too.
fn read_included(patterns: &Value, from: &Path, depth: usize) -> Result<Map, ConfigError> {
    let fault = |cause: String| ConfigError(format!("cannot follow the includes of {}: {cause}", from.display()));
    if depth > MAX_INCLUDE_DEPTH {
        return Err(fault("they go round in a circle".into()));
    }
    let patterns = patterns.as_array().map_or(std::slice::from_ref(patterns), Vec::as_slice);
    let mut merged = Map::new();
    for pattern in patterns.iter().filter_map(Value::as_str).filter(|pattern| !pattern.is_empty()) {
        let beside = from.parent().unwrap_or(from);
        for path in matching_files(beside, pattern).map_err(|error| fault(format!("{pattern}: {error}")))? {
            let mut settings = read_file(&path)?;
            if let Some(nested) = settings.get("include").cloned() {
                settings.extend(read_included(&nested, &path, depth + 1)?);
            }
            merge(&mut merged, settings);
        }
    }
    Ok(merged)
}

fn merge(into: &mut Map, from: Map) {
    for (key, new) in from {
        match (into.entry(key).or_insert(Value::Null), new) {
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (Value::Array(old), Value::Array(mut new)) => {
                new.retain(|item| !old.contains(item));
                old.extend(new);
            }
            (old, new) => *old = new,
        }
    }
}

/// As Python's `glob` finds them: a wildcard passes over hidden files.
fn matching_files(beside: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let (start, pattern) = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(below_home), Some(home)) => (home, below_home),
        _ => (beside.to_owned(), pattern),
    };
    let mut found = vec![start];
    for part in Path::new(pattern).iter().map(|part| part.to_string_lossy()) {
        if !part.contains(['*', '?', '[']) {
            found.iter_mut().for_each(|path| path.push(&*part));
            continue;
        }
        let glob = Glob::new(&part);
        for dir in std::mem::take(&mut found).into_iter().filter(|dir| dir.is_dir()) {
            for entry in fs::read_dir(&dir)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if glob.matches(&name) && (part.starts_with('.') || !name.starts_with('.')) {
                    found.push(dir.join(name));
                }
            }
        }
    }
    found.retain(|path| path.is_file());
    found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(found)
}
