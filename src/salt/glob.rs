/// A pattern as Python's `fnmatch` reads it, which is how Salt matches minion ids, tags and user names: `*` also
/// crosses `/`, and every text is a valid pattern. The glob crates differ from it on `{}`, `\` and `**`.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Star,
    Any,
    Char(char),
    Set { negated: bool, ranges: Vec<(char, char)> },
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        let last_bracket = chars.iter().rposition(|&c| c == ']').unwrap_or(0);
        let mut parts = Vec::new();
        let mut at = 0;
        while let Some(&next) = chars.get(at) {
            at += 1;
            parts.push(match next {
                '*' if parts.last() == Some(&Part::Star) => continue,
                '*' => Part::Star,
                '?' => Part::Any,
                '[' if at <= last_bracket => set(&chars[at..]).map_or(Part::Char('['), |(set, length)| {
                    at += length;
                    set
                }),
                other => Part::Char(other),
            });
        }
        Self { parts }
    }

    /// `None` for more than 16 KiB of patterns, which would be slow to try on each item of a listing.
    pub fn list(patterns: &[impl AsRef<str>]) -> Option<Vec<Self>> {
        let patterns = patterns.iter().map(AsRef::as_ref);
        let size: usize = patterns.clone().map(|pattern| pattern.len() + 1).sum();
        (size <= 16 << 10).then(|| patterns.map(Self::new).collect())
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut part = 0;
        let mut rest = text.chars();
        // Backtracking goes only to the latest star, so no pattern takes exponential time.
        let mut after_star = None;
        loop {
            match self.parts.get(part) {
                Some(Part::Star) if part + 1 == self.parts.len() => return true,
                Some(Part::Star) => after_star = Some((part + 1, rest.clone())),
                Some(wanted) if rest.next().is_some_and(|found| wanted.accepts(found)) => {}
                None if rest.as_str().is_empty() => return true,
                _ => {
                    let Some((resume, taken)) = &mut after_star else { return false };
                    if taken.next().is_none() {
                        return false;
                    }
                    part = *resume;
                    rest = taken.clone();
                    continue;
                }
            }
            part += 1;
        }
    }
}

/// A filter's glob. It also matches its own text, since a name may contain `*`, `?` or `[`.
pub struct Pattern {
    text: String,
    glob: Glob,
}

impl Pattern {
    /// A longer text is taken for a name, since a glob is tried on each item of a list.
    const MAX_BYTES: usize = 1024;

    /// `None` for a plain name, which an index can find.
    pub fn of(text: &str) -> Option<Self> {
        let is_glob = text.contains(['*', '?', '[']) && text.len() <= Self::MAX_BYTES;
        is_glob.then(|| Self { text: text.to_owned(), glob: Glob::new(text) })
    }

    /// Matches that name and no other.
    pub fn exactly(name: &str) -> Self {
        Self { text: name.to_owned(), glob: Glob { parts: name.chars().map(Part::Char).collect() } }
    }

    /// Takes a glob out of a filter. A plain name stays there.
    pub fn take(field: &mut Option<String>) -> Option<Self> {
        Self::of(field.as_ref()?).inspect(|_| *field = None)
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.text || self.glob.matches(name)
    }

    /// A text that each match has in it.
    pub fn longest_literal(&self) -> &str {
        let before_any_set = self.text.split('[').next().unwrap_or_default();
        before_any_set.split(['*', '?']).max_by_key(|part| part.len()).unwrap_or_default()
    }
}

impl Part {
    fn accepts(&self, found: char) -> bool {
        match self {
            Self::Star | Self::Any => true,
            Self::Char(wanted) => *wanted == found,
            Self::Set { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&found)) != *negated
            }
        }
    }
}

/// The set that follows a `[`, and its length with the closing bracket.
fn set(chars: &[char]) -> Option<(Part, usize)> {
    let negated = chars.first() == Some(&'!');
    let first = usize::from(negated);
    // A bracket in the first place is a member.
    let end = first + 1 + chars.get(first + 1..)?.iter().position(|&c| c == ']')?;
    let mut ranges = Vec::new();
    let mut members = &chars[first..end];
    while let [low, rest @ ..] = members {
        let high;
        (high, members) = if let ['-', high, rest @ ..] = rest { (high, rest) } else { (low, rest) };
        ranges.push((*low, *high));
    }
    Some((Part::Set { negated, ranges }, end + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_takes_16_kib_of_globs() {
        assert_eq!([4096, 4097].map(|count| Glob::list(&vec!["we*"; count]).is_some()), [true, false]);
    }

    #[test]
    fn globs_match_as_fnmatch_does() {
        for (pattern, text, expected) in [
            ("*", "", true),
            ("salt/job/*/ret/*", "salt/job/1/ret/a/b", true),
            ("salt/job/*/new", "salt/job/1/new/x", false),
            ("web?", "web1", true),
            ("web?", "web", false),
            ("web[1-3]", "web2", true),
            ("web[!1-3]", "web2", false),
            ("web[]a]", "web]", true),
            ("web[a-]", "web-", true),
            ("web[", "web[", true),
            ("{a,b}", "a", false),
            ("a*b*c", "aXbXbXc", true),
            ("a*b*c", "aXbXcXb", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }
}
