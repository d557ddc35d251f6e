//! Python's regular expressions. The two dialects read the same text differently (`$`, `\Z`, `\w`, `\<`, `[[:alpha:]]`,
//! `[a&&b]`, `a{,2}`), so a pattern is read by Python's rules and rewritten in a form that has only one meaning.

use std::{
    borrow::Cow,
    sync::{LazyLock, OnceLock},
};

use fancy_regex::{Regex, RegexBuilder};

use super::budget::{MAX_PATTERN_BYTES, MAX_SIZE};

const MAX_COMPILED_BYTES: usize = 16 << 20;
const MAX_CACHE_BYTES: usize = 256 << 10;
const MAX_NESTING: usize = 25;
/// For one match.
const MAX_BACKTRACKS: usize = 100_000;

// What each part adds to a target's size. A repeat multiplies it by its count.
const CHARACTER_SIZE: usize = 16;
const SET_SIZE: usize = 128;
const LOOKAROUND_SIZE: usize = 1024;

/// The members of `\w`, `\d` and `\s`, and the size of each.
struct Classes {
    word: &'static str,
    digit: &'static str,
    space: &'static str,
    size: usize,
}

/// Each use of one of these compiles to tens of kilobytes.
const UNICODE: Classes = Classes { word: r"\p{L}\p{N}_", digit: r"\d", space: r"\s\x1c-\x1f", size: 8192 };
/// For a text that has been through [`reduce`].
const REDUCED: Classes = Classes {
    word: r"0-9A-Za-z_\x{aa}\x{660}\x{17f}\x{212a}",
    digit: r"0-9\x{660}",
    space: r"\t-\r\x1c-\x20\x{85}",
    size: 1024,
};

/// Replaces each character outside ASCII by one that stands for its kind: a digit, a letter, a space or any other. A
/// pattern that names only ASCII cannot tell the difference.
fn reduce(text: &str) -> Cow<'_, str> {
    static KINDS: LazyLock<[(regex::Regex, char); 3]> = LazyLock::new(|| {
        [(r"\d", '\u{660}'), (r"[\p{L}\p{N}]", '\u{aa}'), (r"\s", '\u{85}')]
            .map(|(class, example)| (regex::Regex::new(class).expect("a fixed pattern"), example))
    });
    let example = |c: char| match c {
        // With the flag i, these two match an s and a k.
        '\0'..='\x7f' | '\u{17f}' | '\u{212a}' => c,
        _ => KINDS.iter().find(|(class, _)| class.is_match(c.encode_utf8(&mut [0; 4]))).map_or('\u{a7}', |kind| kind.1),
    };
    if text.is_ascii() { text.into() } else { text.chars().map(example).collect() }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RegexError {
    /// Python refuses it too.
    #[error("not a regular expression: {0}")]
    Invalid(&'static str),
    #[error("saltgate does not read a regular expression with {0}")]
    Unsupported(&'static str),
}

use RegexError::{Invalid, Unsupported};

#[derive(Clone, Debug)]
pub struct PyRegex {
    /// In the dialect of `fancy_regex`.
    source: String,
    size: usize,
    compiled: OnceLock<Option<Regex>>,
    ignores_case: bool,
    is_reduced: bool,
}

impl PyRegex {
    pub fn new(pattern: &str) -> Result<Self, RegexError> {
        let regex = Self::read(pattern)?;
        regex.compiled()?;
        Ok(regex)
    }

    /// One that matches a text only as a whole, as with `re.fullmatch`.
    pub fn whole(pattern: &str) -> Result<Self, RegexError> {
        let mut regex = Self::read(pattern)?;
        regex.source.push_str(r"\z");
        regex.compiled()?;
        Ok(regex)
    }

    /// Takes time in proportion to the pattern's length, and leaves compiling to the first match.
    pub(super) fn read(pattern: &str) -> Result<Self, RegexError> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Unsupported("more than 16 KiB"));
        }
        let mut reader = Reader { rest: pattern, ..Reader::default() };
        let mut source = reader.whole()?;
        if reader.names_non_ascii {
            reader = Reader { rest: pattern, names_non_ascii: true, ..Reader::default() };
            source = reader.whole()?;
        }
        let Reader { size, ignores_case, names_non_ascii, .. } = reader;
        Ok(Self { source, size, compiled: OnceLock::new(), ignores_case, is_reduced: !names_non_ascii })
    }

    /// What compiling it would cost, in the unit of a target's budget.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn compiled(&self) -> Result<&Regex, RegexError> {
        let compile = || {
            let mut builder = RegexBuilder::new(&self.source);
            builder.backtrack_limit(MAX_BACKTRACKS);
            builder.delegate_size_limit(MAX_COMPILED_BYTES).delegate_dfa_size_limit(MAX_CACHE_BYTES);
            (self.size <= MAX_SIZE).then(|| builder.build().ok())?
        };
        self.compiled.get_or_init(compile).as_ref().ok_or(Unsupported("so large a repeat, or a repeat of nothing"))
    }

    /// `re.match`: whether the text starts with a match. `None` if that takes too much backtracking, or depends on the
    /// case of a Turkish i, which only Python folds.
    pub fn matches_start(&self, text: &str) -> Option<bool> {
        if self.ignores_case && text.contains(['İ', 'ı']) {
            return None;
        }
        let text = if self.is_reduced { reduce(text) } else { text.into() };
        self.compiled().ok()?.is_match(&*text).ok()
    }
}

enum Escape {
    Char(char),
    Class(String),
}

fn literal(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.into() } else { format!(r"\x{{{:x}}}", u32::from(c)) }
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    /// Anywhere in the pattern.
    ignores_case: bool,
    multiline: bool,
    in_lookbehind: bool,
    names: Vec<&'a str>,
    names_non_ascii: bool,
    size: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.bytes().take(most).take_while(wanted).count());
        taken
    }

    fn grow(&mut self, size: usize) {
        self.size = self.size.saturating_add(size);
    }

    fn classes(&self) -> Classes {
        if self.names_non_ascii { UNICODE } else { REDUCED }
    }

    fn whole(&mut self) -> Result<String, RegexError> {
        let flags = self.leading_flags()?;
        let body = self.alternatives(0)?;
        if self.rest.is_empty() { Ok(format!(r"\A(?{flags}:{body})")) } else { Err(Invalid("unbalanced parenthesis")) }
    }

    fn leading_flags(&mut self) -> Result<String, RegexError> {
        let mut all = String::new();
        while let Some((flags, rest)) = self.rest.strip_prefix("(?").and_then(|rest| rest.split_once(')'))
            && !flags.is_empty()
            && flags.chars().all(|flag| "aiLmsux".contains(flag))
        {
            all += flags;
            self.rest = rest;
        }
        if all.contains(['a', 'L', 'x']) {
            return Err(Unsupported("the flags a, L or x"));
        }
        self.ignores_case = all.contains('i');
        self.multiline = all.contains('m');
        Ok("ims".chars().filter(|flag| all.contains(*flag)).collect())
    }

    fn alternatives(&mut self, depth: usize) -> Result<String, RegexError> {
        let mut out = String::new();
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if self.repeat()?.is_some() {
                return Err(Invalid("nothing to repeat"));
            }
            let size_before = self.size;
            self.grow(CHARACTER_SIZE);
            if self.take("|") {
                self.outside_lookbehind()?;
                out.push('|');
            } else if let Some(anchor) = self.anchor() {
                out += &anchor;
            } else {
                out += &self.atom(depth)?;
                if let Some((repeat, count)) = self.repeat()? {
                    self.grow((self.size - size_before).saturating_mul(usize::from(count.saturating_sub(1))));
                    self.outside_lookbehind()?;
                    out += &repeat;
                    if self.take("+") {
                        return Err(Unsupported("a possessive repeat"));
                    }
                    out.extend(self.take("?").then_some('?'));
                }
            }
        }
        Ok(out)
    }

    fn outside_lookbehind(&self) -> Result<(), RegexError> {
        if self.in_lookbehind { Err(Unsupported("a repeat or a choice in a look-behind")) } else { Ok(()) }
    }

    fn anchor(&mut self) -> Option<String> {
        let anchor = ["^", "$", r"\A", r"\Z", r"\b", r"\B"].into_iter().find(|anchor| self.take(anchor))?;
        let Classes { word, size, .. } = self.classes();
        self.grow(match anchor {
            "$" => LOOKAROUND_SIZE,
            r"\b" | r"\B" => 4 * size,
            _ => 0,
        });
        Some(match anchor {
            "$" if !self.multiline => r"(?=\n?\z)".into(),
            r"\Z" => r"\z".into(),
            r"\b" => format!("(?:(?<=[{word}])(?![{word}])|(?<![{word}])(?=[{word}]))"),
            r"\B" => format!(r"(?!\A\z)(?:(?<=[{word}])(?=[{word}])|(?<![{word}])(?![{word}]))"),
            same => same.into(),
        })
    }

    /// With the number of copies that it compiles to.
    fn repeat(&mut self) -> Result<Option<(String, u16)>, RegexError> {
        if let Some(sign) = ["*", "+", "?"].into_iter().find(|sign| self.take(sign)) {
            return Ok(Some((sign.into(), 1)));
        }
        let start = self.rest;
        if !start.starts_with("{}") && self.take("{") {
            let least = self.take_while(usize::MAX, u8::is_ascii_digit);
            let most = if self.take(",") { self.take_while(usize::MAX, u8::is_ascii_digit) } else { least };
            if self.take("}") {
                let count = |digits: &str| match digits {
                    "" => Ok(None),
                    _ => digits.parse::<u16>().map(Some).map_err(|_| Unsupported("so large a repeat")),
                };
                return match (count(least)?.unwrap_or(0), count(most)?) {
                    (least, None) => Ok(Some((format!("{{{least},}}"), least))),
                    (least, Some(most)) if least <= most => Ok(Some((format!("{{{least},{most}}}"), most))),
                    _ => Err(Invalid("min repeat greater than max repeat")),
                };
            }
        }
        self.rest = start;
        Ok(None)
    }

    fn atom(&mut self, depth: usize) -> Result<String, RegexError> {
        if self.take("(") {
            self.group(depth + 1)
        } else if self.take("[") {
            self.grow(SET_SIZE);
            self.set()
        } else if self.take(".") {
            self.grow(SET_SIZE);
            Ok(".".into())
        } else {
            self.member(false).map(|member| match member {
                Escape::Char(c) => literal(c),
                Escape::Class(class) => class,
            })
        }
    }

    fn group(&mut self, depth: usize) -> Result<String, RegexError> {
        if depth > MAX_NESTING {
            return Err(Unsupported("groups nested so deep"));
        }
        let kinds = ["?:", "?=", "?!", "?<=", "?<!", "?i:", "?-i:", "?s:", "?-s:"];
        let kind = kinds.into_iter().find(|kind| self.take(kind));
        if kind.is_none() && self.take("?P<") {
            let name = self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
            if !name.starts_with(|c: char| !c.is_ascii_digit()) || self.names.contains(&name) || !self.take(">") {
                return Err(Unsupported("a group's name that is repeated, or not of ASCII letters and digits"));
            }
            self.names.push(name);
        } else if kind.is_none() && self.take("?") {
            return Err(match self.next() {
                Some(next) if "P#(>-aiLmstux".contains(next) => {
                    Unsupported("a back-reference, comment, condition, atomic group, or flags past the start")
                }
                _ => Invalid("unknown extension after \"(?\""),
            });
        }
        let kind = kind.unwrap_or("?:");
        let outer = self.in_lookbehind;
        self.grow(if kind.ends_with(':') { 0 } else { LOOKAROUND_SIZE });
        self.ignores_case |= kind == "?i:";
        self.in_lookbehind |= kind.starts_with("?<");
        let body = self.alternatives(depth)?;
        self.in_lookbehind = outer;
        if self.take(")") { Ok(format!("({kind}{body})")) } else { Err(Invalid("missing \")\"")) }
    }

    fn set(&mut self) -> Result<String, RegexError> {
        let negated = if self.take("^") { "^" } else { "" };
        let mut members = String::new();
        // A bracket in the first place is a member.
        while members.is_empty() || !self.take("]") {
            let first = self.member(true)?;
            self.grow(CHARACTER_SIZE);
            let last = if !self.rest.starts_with("-]") && self.take("-") { Some(self.member(true)?) } else { None };
            members += &match (first, last) {
                (Escape::Char(only), None) => literal(only),
                (Escape::Class(class), None) => class,
                (Escape::Char(low), Some(Escape::Char(high))) if low <= high => {
                    format!("{}-{}", literal(low), literal(high))
                }
                _ => return Err(Invalid("bad character range")),
            };
        }
        Ok(format!("[{negated}{members}]"))
    }

    fn member(&mut self, in_set: bool) -> Result<Escape, RegexError> {
        let member = match self.next().ok_or(Invalid("missing \"]\""))? {
            '\\' => self.escape(in_set)?,
            plain => Escape::Char(plain),
        };
        match member {
            Escape::Char(c) if c.is_ascii() => {}
            Escape::Char(_) if self.ignores_case => return Err(Unsupported("the flag i and non-ASCII text")),
            Escape::Char(_) => self.names_non_ascii = true,
            Escape::Class(_) => self.grow(self.classes().size),
        }
        Ok(member)
    }

    fn escape(&mut self, in_set: bool) -> Result<Escape, RegexError> {
        let Classes { word, digit, space, .. } = self.classes();
        let class = |negation: &str, members: &str| Ok(Escape::Class(format!("[{negation}{members}]")));
        Ok(Escape::Char(match self.next().ok_or(Invalid("a backslash at the end"))? {
            'd' => return class("", digit),
            'D' => return class("^", digit),
            'w' => return class("", word),
            'W' => return class("^", word),
            's' => return class("", space),
            'S' => return class("^", space),
            'a' => '\x07',
            'b' if in_set => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => self.code_point(2)?,
            'u' => self.code_point(4)?,
            'U' => self.code_point(8)?,
            '0'..='9' | 'N' => return Err(Unsupported("a back-reference, or a character by name or in octal")),
            letter if letter.is_ascii_alphabetic() => return Err(Invalid("bad escape")),
            other => other,
        }))
    }

    fn code_point(&mut self, length: usize) -> Result<char, RegexError> {
        let digits = self.take_while(length, u8::is_ascii_hexdigit);
        let number = u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() == length);
        char::from_u32(number.ok_or(Invalid("incomplete escape"))?).ok_or(Unsupported("a code that is no character"))
    }
}
