//! Python's regular expressions. The two dialects read the same text differently (`$`, `\Z`, `\w`, `\<`, `[[:alpha:]]`,
//! `[a&&b]`, `a{,2}`), so a pattern is read by Python's rules and written out again with nothing left to interpret.

use fancy_regex::{Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 16 * 1024;
const MAX_COMPILED_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 25;
/// For one match.
const MAX_BACKTRACKS: usize = 100_000;

const WORD: &str = r"[\p{L}\p{N}_]";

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
    regex: Regex,
    ignores_case: bool,
}

impl PyRegex {
    pub fn new(pattern: &str) -> Result<Self, RegexError> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Unsupported("more than 16 KiB"));
        }
        let mut reader = Reader { rest: pattern, ..Reader::default() };
        let flags = reader.leading_flags()?;
        let body = reader.alternatives(0)?;
        if !reader.rest.is_empty() {
            return Err(Invalid("unbalanced parenthesis"));
        }
        let regex = RegexBuilder::new(&format!(r"\A(?{flags}:{body})"))
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .build()
            .map_err(|_| Unsupported("so large a repeat, or a repeat of nothing"))?;
        Ok(Self { regex, ignores_case: reader.ignores_case })
    }

    /// `re.match`: whether the text starts with a match. `None` if that takes too much backtracking, or hangs on the
    /// case of a Turkish i, which only Python folds.
    pub fn matches_start(&self, text: &str) -> Option<bool> {
        if self.ignores_case && text.contains(['İ', 'ı']) {
            return None;
        }
        self.regex.is_match(text).ok()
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
        (self.ignores_case, self.multiline) = (all.contains('i'), all.contains('m'));
        Ok("ims".chars().filter(|flag| all.contains(*flag)).collect())
    }

    fn alternatives(&mut self, depth: usize) -> Result<String, RegexError> {
        let mut out = String::new();
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if self.repeat()?.is_some() {
                return Err(Invalid("nothing to repeat"));
            }
            if self.take("|") {
                self.outside_lookbehind()?;
                out.push('|');
            } else if let Some(anchor) = self.anchor() {
                out += &anchor;
            } else {
                out += &self.atom(depth)?;
                if let Some(repeat) = self.repeat()? {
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
        Some(match ["^", "$", r"\A", r"\Z", r"\b", r"\B"].into_iter().find(|anchor| self.take(anchor))? {
            "$" if !self.multiline => r"(?=\n?\z)".into(),
            r"\Z" => r"\z".into(),
            r"\b" => format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"),
            r"\B" => format!(r"(?!\A\z)(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))"),
            same => same.into(),
        })
    }

    fn repeat(&mut self) -> Result<Option<String>, RegexError> {
        if let Some(sign) = ["*", "+", "?"].into_iter().find(|sign| self.take(sign)) {
            return Ok(Some(sign.into()));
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
                    (least, None) => Ok(Some(format!("{{{least},}}"))),
                    (least, Some(most)) if least <= most => Ok(Some(format!("{{{least},{most}}}"))),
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
            self.set()
        } else if self.take(".") {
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
        let (kind, outer) = (kind.unwrap_or("?:"), self.in_lookbehind);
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
            Escape::Char(c) if self.ignores_case && !c.is_ascii() => Err(Unsupported("the flag i and non-ASCII text")),
            member => Ok(member),
        }
    }

    fn escape(&mut self, in_set: bool) -> Result<Escape, RegexError> {
        let class = |members: &str| Ok(Escape::Class(members.to_owned()));
        Ok(Escape::Char(match self.next().ok_or(Invalid("a backslash at the end"))? {
            'd' => return class(r"\d"),
            'D' => return class(r"\D"),
            'w' => return class(WORD),
            'W' => return class(r"[^\p{L}\p{N}_]"),
            's' => return class(r"[\s\x1c-\x1f]"),
            'S' => return class(r"[^\s\x1c-\x1f]"),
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
