//! Takes secrets out of events by their names, before anything stores or sends them.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::{
    model::{MASK, Map, RawEvent},
    salt::{FAILURE, Glob, arguments, job_reports},
};

/// The fields that say whose an event is, which job it is of, and how that went. They are never masked.
pub(super) const STRUCTURE: &[&str] = &[
    "jid", "id", "fun", "user", "minions", "missing", "retcode", "success", "tgt_type", "cmd", "tag", "_sender",
    "_stamp", FAILURE,
];

/// A longer text with a secret in it is masked whole, since parsing it would hold up the bus.
const MAX_PARSED_BYTES: usize = 64 << 10;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let anywhere = "password|passwd|passphrase|secret";
    let at_the_end = "token|authorization|cookie|credentials?|(api|private|access)[-_]?key|(^|[-_])(pass|tok)";
    Regex::new(&format!("(?i-u){anywhere}|({at_the_end})$")).expect("a fixed pattern")
});

/// Masks the values of fields, headers and keywords whose names say that they are secret.
#[derive(Clone, Default)]
pub struct Redactor {
    more_names: Arc<[Glob]>,
}

impl Redactor {
    /// `more_names` are globs, which match in any letter case.
    pub fn new(more_names: &[String]) -> Self {
        Self { more_names: more_names.iter().map(|name| Glob::new(&name.to_lowercase())).collect() }
    }

    /// Masks secrets everywhere outside a return. Inside one, it masks only other jobs' arguments, and the
    /// credentials that Salt's own functions make. With such a credential it gives the original, which only the caller
    /// may see.
    pub fn event(&self, event: &mut RawEvent) -> Option<Value> {
        let is_salts = event.tag.starts_with("salt/");
        // The echo of a refused request is its whole load.
        let is_load = event.tag.starts_with("salt/job/") && event.tag.ends_with("/error");
        let Value::Object(data) = &mut event.data else {
            self.value(&mut event.data, is_load);
            return None;
        };
        let is_load = is_load || is_request(data);
        for (name, value) in data.iter_mut() {
            let is_verdict = ["return", "retcode", "success"].contains(&name.as_str());
            let is_plain_structure = value.is_string() && STRUCTURE.contains(&name.as_str());
            if !(is_salts && is_verdict || is_plain_structure) {
                self.field(name, value, is_load);
            }
        }
        // A return of `lookup_jid` has only what minions returned.
        let has_arguments = |fun: &str| job_reports::is_made_by(fun) && fun != "runner.jobs.lookup_jid";
        if data.get("fun").and_then(Value::as_str).is_some_and(has_arguments)
            && let Some(report) = data.get_mut("return")
        {
            job_reports::each_argument(report, &|argument| self.value(argument, false));
        }
        let returned_secret = match data.get("fun").and_then(Value::as_str)? {
            "wheel.key.gen" | "wheel.key.gen_accept" | "saltutil.wheel" | "runner.salt.cmd" => "priv",
            "runner.auth.mk_token" => "token",
            _ => return None,
        };
        let answer = data.get_mut("return").filter(|_| is_salts)?;
        let original = answer.clone();
        mask_field(answer, returned_secret);
        (*answer != original).then_some(original)
    }

    /// Masks a call's arguments as they are masked in its events.
    pub fn arguments(&self, arg: &mut [Value], kwarg: &mut Map) {
        self.items(arg, false);
        self.map(kwarg, false);
    }

    /// The values that [`Redactor::arguments`] would mask. Short ones are left out, since they would match unrelated
    /// text.
    pub fn secrets_in(&self, arg: &[Value], kwarg: &Map) -> Vec<String> {
        let read = |arg: &[Value], kwarg: &Map| serde_json::json!([arguments::parse(arg), kwarg]);
        let mut masked_arg = arg.to_vec();
        let mut masked_kwarg = kwarg.clone();
        self.arguments(&mut masked_arg, &mut masked_kwarg);
        let [given, masked] = [read(arg, kwarg), read(&masked_arg, &masked_kwarg)].map(texts_in);
        given.into_iter().filter(|text| text.len() >= 4 && !masked.contains(text)).collect()
    }

    fn is_secret(&self, name: &str) -> bool {
        SECRET_NAME.is_match(name) || self.more_names.iter().any(|glob| glob.matches(&name.to_lowercase()))
    }

    fn map(&self, map: &mut Map, in_load: bool) {
        let in_load = in_load || is_request(map);
        map.iter_mut().for_each(|(name, value)| self.field(name, value, in_load));
    }

    fn field(&self, name: &str, value: &mut Value, in_load: bool) {
        // `key` is too common a name to mask everywhere. Only in a request to the master does it hold the master's key.
        if !(self.is_secret(name) || in_load && name == "key") {
            self.value(value, in_load);
        } else if !(value.is_null() || value.is_boolean() || value == "") {
            *value = MASK.into();
        }
    }

    fn value(&self, value: &mut Value, in_load: bool) {
        match value {
            Value::Object(map) => self.map(map, in_load),
            Value::Array(items) => self.items(items, in_load),
            Value::String(text) if let Some(masked) = self.yaml(text) => *text = masked,
            _ => {}
        }
    }

    /// In a list of arguments, `name=value` is a keyword.
    fn items(&self, items: &mut [Value], in_load: bool) {
        let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        for item in items {
            match item.as_str().and_then(|text| text.split_once('=')).filter(|(name, _)| is_name(name)) {
                Some((_, "true" | "True" | "false" | "False")) => {}
                Some((name, _)) if self.is_secret(name) => *item = format!("{name}={MASK}").into(),
                Some((name, text)) if let Some(masked) = self.yaml(text) => *item = format!("{name}={masked}").into(),
                _ => self.value(item, in_load),
            }
        }
    }

    /// Salt reads a text such as `{"password": "x"}` as a map. Gives it masked, if it holds a secret.
    fn yaml(&self, text: &str) -> Option<String> {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?-u)([\w.-]+)\\?["']?\s*[:=]"#).expect("a fixed pattern"));
        let text = text.trim();
        if !text.starts_with(['{', '[']) || !NAME.captures_iter(text).any(|found| self.is_secret(&found[1])) {
            return None;
        }
        let read = (text.len() <= MAX_PARSED_BYTES).then(|| arguments::yamlify(&text.replace(['\n', '\r', '\t'], " ")));
        let Some(original) = read.filter(|value| value.is_object() || value.is_array()) else {
            // A shell command may begin with `[ -f` or `{ cd`, and is no map.
            let is_command = text[1..].starts_with(' ') && !text.ends_with(['}', ']']);
            return (!is_command).then(|| MASK.to_owned());
        };
        let mut masked = original.clone();
        self.value(&mut masked, false);
        (masked != original).then(|| masked.to_string())
    }
}

/// Each string and number in a value, also in a string that Salt would read as a map or a list.
fn texts_in(value: Value) -> std::collections::BTreeSet<String> {
    let mut open = vec![(value, true)];
    let mut texts = std::collections::BTreeSet::new();
    while let Some((value, may_parse)) = open.pop() {
        match value {
            Value::String(text) if may_parse && text.starts_with(['{', '[']) && text.len() <= MAX_PARSED_BYTES => {
                open.push((arguments::yamlify(&text), false));
            }
            Value::String(text) => _ = texts.insert(text),
            Value::Number(number) => _ = texts.insert(number.to_string()),
            Value::Array(items) => open.extend(items.into_iter().map(|item| (item, may_parse))),
            Value::Object(fields) => open.extend(fields.into_iter().map(|(_, field)| (field, may_parse))),
            Value::Null | Value::Bool(_) => {}
        }
    }
    texts
}

fn is_request(map: &Map) -> bool {
    map.get("cmd").and_then(Value::as_str).is_some_and(|cmd| ["publish", "runner", "wheel"].contains(&cmd))
}

fn mask_field(value: &mut Value, secret: &str) {
    for (name, inner) in value.as_object_mut().into_iter().flatten() {
        if name == secret { *inner = MASK.into() } else { mask_field(inner, secret) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redacted(tag: &str, data: &Value) -> (Option<Value>, Value) {
        let mut event = RawEvent::new(tag, data.clone());
        (Redactor::new(&["PIN*".into(), "*id".into()]).event(&mut event), event.data)
    }

    #[test]
    fn a_refused_publish_loses_its_credentials_and_nothing_else() {
        let load = |secret: &str| json!({"fun": "cmd.run", "key": secret, "arg": [format!("password={secret}"), "a=b"], "kwargs": {"token": secret, "Password": secret}});
        assert_eq!(redacted("salt/job/error", &load("s3cret")), (None, load(MASK)));
    }

    #[test]
    fn a_return_stays_whole_but_for_a_new_private_key() {
        let pillar =
            json!({"fun": "pillar.items", "return": {"password": "p", "priv": "q"}, "fun_args": [{"key": "k"}]});
        assert_eq!(redacted("salt/job/1/ret/web1", &pillar), (None, pillar));

        let pair = json!({"pub": "public", "priv": "private"});
        let (private, data) = redacted("salt/wheel/1/ret", &json!({"fun": "wheel.key.gen", "return": pair}));
        assert_eq!((private, &data["return"]), (Some(pair), &json!({"pub": "public", "priv": MASK})));
    }

    #[test]
    fn no_name_masks_what_a_verdict_is_read_from() {
        let data = json!({"jid": "1", "id": "web1", "retcode": {"shadow.set_password": 1}, "return": {"secret": 1}});
        assert_eq!(redacted("salt/job/1/ret/web1", &data), (None, data));
    }

    #[test]
    fn a_secret_is_masked_in_each_way_that_an_argument_can_be_written() {
        let long = format!("pillar={{password: x, rest: {}}}", "a".repeat(MAX_PARSED_BYTES));
        for (given, expected) in [
            ("db_password=x", "db_password=[redacted]"),
            ("API-Token=x", "API-Token=[redacted]"),
            ("pin_code=1234", "pin_code=[redacted]"),
            (r#"pillar={"password": "x", "n": 1}"#, r#"pillar={"password":"[redacted]","n":1}"#),
            ("pillar={db: {secret: [x, y]}}", r#"pillar={"db":{"secret":"[redacted]"}}"#),
            ("{\n \"api_key\": \"x\"\n}", r#"{"api_key":"[redacted]"}"#),
            ("env=[DB_PASS=x]", r#"env=["DB_PASS=[redacted]"]"#),
            (r#"pillar={"password": "x"#, "pillar=[redacted]"),
            (&long, "pillar=[redacted]"),
        ] {
            assert_eq!(redacted("t", &json!({"arg": [given]})).1["arg"][0], expected);
        }
        let kept =
            ["pillar={ver: 2.0}", "enforce_password=True", "bypass=x", "tokens=3", "[ -f a ] && echo secret: no"];
        assert_eq!(redacted("t", &json!({"arg": kept})).1["arg"], json!(kept));
    }
}
