//! The regular expressions in a permission.

use crate::{identity::eauths::is_own_eauth, salt::matcher::PyRegex};

/// How a user's permissions are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matching {
    /// As the master does: a pattern matches the start of a text, and arguments that a limit does not list are free.
    Salt,
    /// A pattern matches the whole text, and a limit lists all arguments.
    Exact,
}

impl Matching {
    pub fn of(eauth: &str) -> Self {
        if is_own_eauth(eauth) { Self::Exact } else { Self::Salt }
    }
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Anything,
    Regex(Box<PyRegex>),
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Pattern {
    pub fn new(source: &str, matching: Matching) -> Result<Self, String> {
        let regex = match (source, matching) {
            (".*" | "^.*", _) => return Ok(Self::Anything),
            // Salt would take it for `.*`, though it comes from a template's unset variable more often than not.
            ("", _) => return Err("an empty pattern permits nothing; write '.*' for anything".into()),
            (_, Matching::Salt) => PyRegex::new(source),
            (_, Matching::Exact) => PyRegex::whole(source),
        };
        regex.map(|regex| Self::Regex(regex.into())).map_err(|error| format!("the pattern {source:?}: {error}"))
    }

    /// For `module.function`. Whoever writes `sys.*` means that module, and not `system.reboot`.
    pub fn of_function(source: &str, matching: Matching) -> Result<Self, String> {
        match source.strip_suffix(".*").filter(|module| matching == Matching::Exact && is_word(module)) {
            Some(module) => Self::new(&format!(r"{module}\..*"), matching),
            None => Self::new(source, matching),
        }
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Regex(regex) => regex.matches_start(text) == Some(true),
        }
    }
}

/// Whether this is a target whose functions have become entries of their own.
pub fn is_dangling_target(source: &str) -> bool {
    source.trim_end().ends_with(':')
}

/// Why an exact pattern cannot mean the functions that its author had in mind. Under `@MODULE` it is for a function's
/// own name, and else for `module.function`.
pub fn check_function(source: &str, module: Option<&str>) -> Result<(), String> {
    let may_match_dot = source.contains('.') || [r"\S", r"\W", r"\D", "[^"].iter().any(|class| source.contains(class));
    let is_glob =
        source.strip_suffix('*').is_some_and(|rest| rest.ends_with(|c: char| c.is_alphanumeric() || c == '_'));
    let is_target = source.contains([' ', '@']) || (source.contains(':') && !source.contains("(?"));
    let with_functions = format!("{{'{}': [FUNCTION…]}}", source.trim_end().trim_end_matches(':'));
    let why = match module {
        _ if is_dangling_target(source) || is_target => {
            format!("is no function. A target and its functions are one entry: {with_functions}")
        }
        None if !may_match_dot && is_word(source) => {
            format!("matches no module.function; for a module write {source}.*")
        }
        None if !may_match_dot => format!("matches no module.function. A target needs its functions: {with_functions}"),
        _ if is_glob => format!("is a regular expression, and no glob; write {}.*", source.trim_end_matches('*')),
        Some(module) if source.strip_prefix(module).is_some_and(|rest| rest.starts_with(['.', '\\'])) => {
            format!("names its module again; under @{module}, write the function's own name")
        }
        _ => return Ok(()),
    };
    Err(format!("{source:?} {why}"))
}
