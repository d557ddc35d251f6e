//! Whether arguments hold code of the caller's own.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{
    model::{Call, Client, has_text},
    salt::invocation::Invocation,
};

/// The functions whose test run is harmless, since their states come from the master's file server. A test run of states
/// that the caller wrote would run the caller's `unless` and `onlyif` commands.
pub const TESTABLE: [&str; 5] = ["state.apply", "state.highstate", "state.sls", "state.sls_id", "state.top"];
/// The values of `template` that Salt has a renderer for.
const RENDERERS: [&str; 6] = ["jinja", "mako", "py", "wempy", "genshi", "cheetah"];
/// With these a state run takes its states or its pillar from what saltgate cannot read.
const OPAQUE_KEYWORDS: [&str; 3] = ["localconfig", "pillar_enc", "cache_name"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

fn any_text<'a>(mut values: impl Iterator<Item = &'a Value>, wanted: impl Fn(&str) -> bool) -> bool {
    values.any(|value| has_text(value, &wanted))
}

/// Whether a value runs, or adds states, once an SLS file has put it into a state.
pub fn holds_code(value: &Value) -> bool {
    static CODE: LazyLock<Regex> = LazyLock::new(|| {
        let slot = "(?i:__slot__)";
        let template = r"\{\{|\{%|<%";
        // YAML would decode these, perhaps to a slot.
        let encoded = r"\\[xuU][0-9a-fA-F]{2}|\\[\r\n]|!!binary|!<";
        let further_key = r"[\r\n\x{85}\x{2028}\x{2029}][^\r\n]*:([ \t\r\n]|$)";
        pattern(&[slot, template, encoded, further_key].join("|"))
    });
    has_text(value, &|text| CODE.is_match(text))
}

pub(super) fn is_renderer(value: &Value) -> bool {
    value.as_str().is_some_and(|name| RENDERERS.contains(&name))
}

pub(super) fn is_masters_file(path: &Value) -> bool {
    path.as_str().is_some_and(|path| path.starts_with("salt://")) && !holds_code(path)
}

/// Whether a wrapper's arguments may give its inner function a keyword or a value with this text. The wrapper may
/// parse them again, so an escape may spell anything.
pub(super) fn mentions(wrapper: &Invocation, word: &str) -> bool {
    let may_spell =
        |text: &str| text.contains(word) || text.contains('\\') || text.contains("!!") || text.contains("!<");
    wrapper.has_keyword(word) || any_text(wrapper.values(), may_spell)
}

/// Whether a call has code of a kind that any function can take, even one that is not in the table: a `template`, or a
/// slot. A grain or the mine may carry a slot into a state later.
pub(super) fn is_in_any_call(invocation: &Invocation, fun: &str, is_called: bool) -> bool {
    static SLOT: LazyLock<Regex> = LazyLock::new(|| pattern("(?i-u)__slot__"));
    static RENDERER: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(^|[^\w./-])({})($|[^\w./-])", RENDERERS.join("|"))));
    if fun.starts_with("test.") {
        return false;
    } else if !is_called {
        let has_escape = mentions(invocation, "__slot__");
        return has_escape || any_text(invocation.values(), |text| SLOT.is_match(text) || RENDERER.is_match(text));
    }
    // Most calls are judged without parsing a value.
    let may_hide_slot = any_text(invocation.written(), |text| SLOT.is_match(text) || text.contains(['\\', '!']));
    (may_hide_slot && any_text(invocation.values(), |text| SLOT.is_match(text)))
        || (invocation.has_keyword("template") && invocation.values_of("template", None).into_iter().any(is_renderer))
}

pub(super) fn is_in_state_run(invocation: &Invocation, is_called: bool) -> bool {
    let has = |keyword: &&str| if is_called { invocation.has_keyword(keyword) } else { mentions(invocation, keyword) };
    OPAQUE_KEYWORDS.iter().any(has) || invocation.values().any(holds_code)
}

/// Whether a text stays one word of data wherever an SLS file puts it, even unquoted in an `unless` command. A URL is
/// not plain, since a state may fetch and render it.
fn is_plain(text: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || "._/+-=,:@%^~!#".contains(c);
    text.chars().all(is_in_word)
        && text.chars().next().is_none_or(|first| first.is_alphanumeric() || "._/+".contains(first))
        && !text.contains("://")
        && !holds_code(&text.into())
}

/// Where a state run has an argument that may be more than data: the name of its keyword, or `arg`.
pub fn first_unplain(invocation: &Invocation) -> Option<String> {
    let is_unplain = |value: &Value| has_text(value, &|text| !is_plain(text));
    invocation.interpretations().iter().find_map(|arguments| {
        let is_opaque = |name: &str| OPAQUE_KEYWORDS.contains(&name);
        let keyword = arguments.keywords.iter().find(|(name, value)| is_opaque(name) || is_unplain(value));
        keyword
            .map(|(name, _)| name.clone())
            .or_else(|| arguments.positional.iter().any(is_unplain).then(|| "arg".into()))
    })
}

/// Whether a call only tests the master's states, and can run nothing of the caller's own.
pub fn is_test_run(call: &Call) -> bool {
    let is_test = |invocation: &Invocation| {
        let is_set = invocation.interpretations().iter().all(|arguments| {
            let mut given = arguments.keywords.iter().filter(|(name, _)| name.eq_ignore_ascii_case("test")).peekable();
            given.peek().is_some() && given.all(|(name, value)| name == "test" && *value == true)
        });
        (invocation.fun == "state.test" || (TESTABLE.contains(&invocation.fun) && is_set))
            && first_unplain(invocation).is_none()
    };
    let options = &call.options;
    call.client == Client::Local
        && options.ret.is_empty()
        && !options.extras.contains_key("module_executors")
        && !call.is_raw_shell()
        && Invocation::all_of(call).is_ok_and(|invocations| invocations.iter().all(is_test))
}
