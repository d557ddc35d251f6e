//! A test run says that a file would be made or a script run, and not with what in it. So a second job has each minion
//! render the states, and give their digests with those of their sources.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{Call, Map},
    salt::arguments,
};

/// Salt's `py` renderer takes only a file, so Jinja writes the program to one.
const LAUNCHER: &str = "{% set folder = salt['temp.dir']() %}{% set path = folder ~ '/saltgate_pin.py' %}\
    {% do salt['file.write'](path, args=[program]) %}\
    {% set pin = salt['slsutil.renderer'](path=path, default_renderer='py', request=request) %}\
    {% do salt['file.remove'](folder) %}{{ pin | tojson }}";
/// Those of a state run's keywords that decide what it renders.
const KEYWORDS: [&str; 5] = ["saltenv", "pillarenv", "pillar", "pillar_enc", "localconfig"];

/// One minion's answer. Both maps go by the states' keys.
#[derive(Debug, Deserialize)]
pub struct Pin {
    pub digests: BTreeMap<String, String>,
    pub texts: BTreeMap<String, String>,
}

impl Pin {
    /// The call that asks the minions of a state run for their pins.
    pub fn call(run: &Call) -> Call {
        let (positional, mut keywords) = arguments::parse_as_minion(&run.arg);
        keywords.extend(run.kwarg.clone());
        let given = |name: &str, position: usize| keywords.get(name).or(positional.get(position));
        let (mods, top) = match run.fun.to_string().as_str() {
            "state.highstate" => (None, None),
            "state.top" => (None, given("topfn", 0)),
            "state.sls_id" => (given("mods", 1), None),
            _ => (given("mods", 0), None),
        };
        let passed: Map =
            KEYWORDS.into_iter().filter_map(|name| Some((name.into(), keywords.get(name)?.clone()))).collect();
        let mut call = crate::salt::render_on_minions(LAUNCHER);
        call.kwarg.insert("program".into(), include_str!("pin.py").into());
        call.kwarg.insert("request".into(), json!({"mods": mods, "top": top, "keywords": passed}));
        call.master = run.master.clone();
        call.target = run.target.clone();
        call.options.timeout = run.options.timeout;
        call
    }

    pub fn read(answer: &Value) -> Option<Self> {
        Self::deserialize(answer).ok()
    }

    /// The error in an answer that is not a pin. The rest is withheld, since a trimmed answer may hold secret texts.
    pub fn error_in(answer: &Value) -> Option<&Value> {
        if answer.is_string() { Some(answer) } else { answer.get("errors") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_of_an_answer_that_is_no_pin_has_none_of_its_texts() {
        for (answer, error) in [
            (json!({"errors": ["no such SLS"]}), Some(json!(["no such SLS"]))),
            (json!("'slsutil.renderer' is not available."), Some(json!("'slsutil.renderer' is not available."))),
            (json!({"digests": crate::model::TRIMMED, "texts": {"a": "password=hunter2"}}), None),
        ] {
            assert!(Pin::read(&answer).is_none());
            assert_eq!(Pin::error_in(&answer), error.as_ref());
        }
    }
}
