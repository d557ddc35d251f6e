//! How every store writes text that a database cannot hold: NUL, and names too long for an index.
//!
//! NUL becomes U+0001 U+0001, and U+0001 becomes U+0001 U+0002. That keeps the byte order of names.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};

use super::StoreError;
use crate::model::Json;

/// Two names and a jid must fit into one index entry of Postgres.
const LONGEST_NAME: usize = 512;
/// Stands between the start of a long name and its digest. No escaped text has it.
const CUT: &str = "\u{1}\u{3}";

pub fn escape(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte <= 1) {
        text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}").into()
    } else {
        text.into()
    }
}

pub fn unescape(stored: String) -> String {
    if stored.contains('\u{1}') { stored.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}") } else { stored }
}

/// A name as an index holds it: escaped, and shortened if it is too long.
pub fn key(name: &str) -> Cow<'_, str> {
    let escaped = escape(name);
    if escaped.len() <= LONGEST_NAME {
        return escaped;
    }
    let start = &escaped[..escaped.floor_char_boundary(LONGEST_NAME)];
    format!("{start}{CUT}{}", fingerprint(name.as_bytes())).into()
}

/// Whether [`key`] left out a part of the name.
pub fn is_cut(key: &str) -> bool {
    key.len() > LONGEST_NAME
}

/// The whole escaped name, if [`key`] shortens it.
pub fn full_name(name: &str) -> Option<Cow<'_, str>> {
    Some(escape(name)).filter(|escaped| is_cut(escaped))
}

pub fn fingerprint(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// [`escape`], for every string and key in a JSON text.
pub fn escape_json(json: &str) -> Cow<'_, str> {
    swap_escapes(json, [(r"\u0000", r"\u0001\u0001"), (r"\u0001", r"\u0001\u0002")])
}

fn unescape_json(json: &str) -> Cow<'_, str> {
    swap_escapes(json, [(r"\u0001\u0001", r"\u0000"), (r"\u0001\u0002", r"\u0001")])
}

/// JSON has only one way to write these characters, so the text need not be parsed.
fn swap_escapes<'a>(json: &'a str, swaps: [(&str, &str); 2]) -> Cow<'a, str> {
    if !json.contains(r"\u000") {
        return json.into();
    }
    let mut swapped = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(backslash) = rest.find('\\') {
        swapped.push_str(&rest[..backslash]);
        rest = &rest[backslash..];
        let mut choices = swaps.into_iter().chain([(r"\\", r"\\")]);
        let (from, to) = choices.find(|(from, _)| rest.starts_with(from)).unwrap_or((r"\", r"\"));
        swapped.push_str(to);
        rest = &rest[from.len()..];
    }
    (swapped + rest).into()
}

pub fn to_stored(value: &impl Serialize) -> Result<String, StoreError> {
    let json = serde_json::to_string(value)?;
    Ok(changed(escape_json(&json)).unwrap_or(json))
}

pub fn from_stored<T: DeserializeOwned>(stored: &str) -> Result<T, StoreError> {
    Ok(serde_json::from_str(&unescape_json(stored))?)
}

pub fn json_from_stored(stored: String) -> Result<Json, StoreError> {
    Ok(Json::from_text(text_from_stored(stored))?)
}

/// Undoes [`escape_json`].
pub fn text_from_stored(stored: String) -> String {
    changed(unescape_json(&stored)).unwrap_or(stored)
}

/// A stored jid or event id.
pub fn parsed<T: FromStr<Err: Display>>(stored: &str) -> Result<T, StoreError> {
    stored.parse().map_err(|error: T::Err| StoreError::Refused(error.to_string()))
}

fn changed(text: Cow<'_, str>) -> Option<String> {
    matches!(text, Cow::Owned(_)).then(|| text.into_owned())
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Refused(format!("unreadable JSON: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_is_reversible_keeps_order_and_is_the_same_in_json() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces = ["\0", "\u{1}", "\u{2}", "\u{3}", "\\", "u0000", "u0001", "\"", "é"];
        let mut text = || (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        for _ in 0..5_000 {
            let one = text();
            let other = text();
            assert!(!escape(&one).contains('\0') && !escape(&one).replace("\u{1}\u{1}", "").contains(CUT));
            assert_eq!(unescape(escape(&one).into_owned()), one);
            assert_eq!(escape(&one).cmp(&escape(&other)), one.cmp(&other));
            let stored = to_stored(&one).unwrap();
            assert_eq!(serde_json::from_str::<String>(&stored).unwrap(), escape(&one));
            assert_eq!(from_stored::<String>(&stored).unwrap(), one);
        }
    }
}
