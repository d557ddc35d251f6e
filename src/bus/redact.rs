//! Takes secrets out of events, before anything stores or sends them.

use serde_json::Value;

use crate::model::{Map, RawEvent};

pub const MASK: &str = "[redacted]";

/// Field, header and keyword names, in any letter case.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwd",
    "sharedsecret",
    "token",
    "tok",
    "__pub_token",
    "x-auth-token",
    "authorization",
    "proxy-authorization",
    "cookie",
];

/// Masks credentials anywhere outside a return, which is the caller's own business, and the secrets that Salt's own
/// functions return. If it changed a return, it gives the return as it was, for the caller alone.
pub fn redact(event: &mut RawEvent) -> Option<Value> {
    // The echo of a refused request is its whole load.
    let is_load = event.tag.starts_with("salt/job/") && event.tag.ends_with("/error");
    let Value::Object(data) = &mut event.data else {
        mask_value(&mut event.data, is_load);
        return None;
    };
    let mut answer = data.get_mut("return").filter(|_| event.tag.starts_with("salt/")).map(Value::take);
    mask_map(data, is_load);
    let returned_secret = match data.get("fun").and_then(Value::as_str) {
        Some("wheel.key.gen" | "wheel.key.gen_accept" | "saltutil.wheel" | "runner.salt.cmd") => Some("priv"),
        Some("runner.auth.mk_token") => Some("token"),
        _ => None,
    };
    let original = answer.as_mut().zip(returned_secret).and_then(|(answer, name)| {
        let original = answer.clone();
        mask_field(answer, name);
        (*answer != original).then_some(original)
    });
    if let Some(answer) = answer {
        data.insert("return".into(), answer);
    }
    original
}

/// Masks a call's arguments as they are masked in its events.
pub fn redact_arguments(arg: &mut [Value], kwarg: &mut Map) {
    arg.iter_mut().for_each(|argument| mask_value(argument, false));
    mask_map(kwarg, false);
}

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|secret| secret.eq_ignore_ascii_case(name))
}

fn mask_map(map: &mut Map, in_load: bool) {
    // `key` is a common word, and the master's key only in a request to the master.
    let in_load = in_load
        || map.get("cmd").and_then(Value::as_str).is_some_and(|cmd| ["publish", "runner", "wheel"].contains(&cmd));
    for (name, value) in map {
        if !(is_secret(name) || in_load && name == "key") {
            mask_value(value, in_load);
        } else if !value.is_null() && value != "" {
            *value = MASK.into();
        }
    }
}

fn mask_value(value: &mut Value, in_load: bool) {
    match value {
        Value::Object(map) => mask_map(map, in_load),
        Value::Array(items) => {
            for item in items {
                match item.as_str().and_then(|text| text.split_once('=')) {
                    Some((keyword, _)) if is_secret(keyword) => *item = format!("{keyword}={MASK}").into(),
                    _ => mask_value(item, in_load),
                }
            }
        }
        _ => {}
    }
}

fn mask_field(value: &mut Value, secret: &str) {
    for (name, inner) in value.as_object_mut().into_iter().flatten() {
        if name == secret { *inner = MASK.into() } else { mask_field(inner, secret) }
    }
}

/// Values that must not show in a job's events, wherever they turn up: a stack's hidden parameters.
#[derive(Clone, Default)]
pub struct Hidden(Vec<String>);

impl Hidden {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut forms = Vec::new();
        for value in values {
            // A command's output loses its last line break, and an error message quotes its arguments.
            let quoted = Value::from(value.as_str()).to_string();
            forms.extend([quoted[1..quoted.len() - 1].to_owned(), value.trim().to_owned(), value]);
        }
        forms.retain(|form| !form.is_empty());
        // The longest first, so that a value within another leaves nothing of the other.
        forms.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        forms.dedup();
        Self(forms)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Leaves alone what says which job and minion an event is of, and how that went.
    pub fn mask_event(&self, data: &mut Value) {
        const STRUCTURE: &[&str] =
            &["jid", "id", "fun", "user", "minions", "missing", "retcode", "success", "tgt_type", "cmd", "_stamp"];
        match data {
            Value::Object(fields) => {
                let content = fields.iter_mut().filter(|(name, _)| !STRUCTURE.contains(&name.as_str()));
                content.for_each(|(_, value)| self.mask(value));
            }
            other => self.mask(other),
        }
    }

    pub fn mask(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_text(text),
            Value::Number(number) if self.0.contains(&number.to_string()) => *value = MASK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            Value::Object(fields) => self.mask_map(fields),
            _ => {}
        }
    }

    /// Keys too: a state's key holds its name.
    pub fn mask_map(&self, fields: &mut Map) {
        for (name, mut value) in std::mem::take(fields) {
            self.mask(&mut value);
            let mut name = self.mask_text(&name);
            while fields.contains_key(&name) {
                name.push('_');
            }
            fields.insert(name, value);
        }
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.mask_from(0, text)
    }

    /// Splits first, so that no later value is looked for inside a mask.
    fn mask_from(&self, first: usize, text: &str) -> String {
        match self.0.iter().enumerate().skip(first).find(|(_, form)| text.contains(form.as_str())) {
            Some((at, form)) => {
                text.split(form).map(|rest| self.mask_from(at + 1, rest)).collect::<Vec<_>>().join(MASK)
            }
            None => text.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refused_publish_loses_its_credentials_and_nothing_else() {
        let load = |secret: &str| json!({"fun": "cmd.run", "key": secret, "arg": [format!("password={secret}"), "a=b"], "kwargs": {"token": secret, "Password": secret}});
        let mut event = RawEvent::new("salt/job/error", load("s3cret"));
        assert_eq!(redact(&mut event), None);
        assert_eq!(event.data, load(MASK));
    }

    #[test]
    fn a_return_stays_whole_but_for_a_new_private_key() {
        let pillar =
            json!({"fun": "pillar.items", "return": {"password": "p", "priv": "q"}, "fun_args": [{"key": "k"}]});
        let mut event = RawEvent::new("salt/job/1/ret/web1", pillar.clone());
        assert_eq!((redact(&mut event), event.data), (None, pillar));

        let pair = json!({"pub": "public", "priv": "private"});
        let mut event = RawEvent::new("salt/wheel/1/ret", json!({"fun": "wheel.key.gen", "return": pair}));
        assert_eq!(redact(&mut event), Some(pair));
        assert_eq!(event.data["return"], json!({"pub": "public", "priv": MASK}));
    }

    #[test]
    fn hidden_values_go_from_texts_keys_and_numbers() {
        let mut data = json!({"id": "red", "return": {"cmd_|-echo red": ["a \"b\" red", 4711, "say a \\\"b\\\""]}});
        Hidden::new(["red", "4711", "a \"b\""].map(String::from)).mask_event(&mut data);
        let masked = json!({"cmd_|-echo [redacted]": ["[redacted] [redacted]", MASK, "say [redacted]"]});
        assert_eq!(data, json!({"id": "red", "return": masked}));
    }
}
