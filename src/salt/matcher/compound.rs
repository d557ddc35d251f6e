//! The grammar of compound targets.

use super::{
    budget::Budget,
    error::{TargetError, excerpt, invalid},
    node::Node,
};
use crate::{
    model::{Expression, TargetType},
    salt::python,
};

pub const OPERATORS: [&str; 5] = ["and", "or", "not", "(", ")"];
pub const MAX_WORDS: usize = 20_000;
pub const MAX_NESTING: usize = 50;
const MAX_REGEXES: usize = 200;

/// Salt's client joins a list's items by spaces, so an item may hold several words. It stops one word past the limit.
pub fn words(expression: &Expression) -> Vec<&str> {
    match expression {
        Expression::Text(text) => python::words(text).take(MAX_WORDS + 1).collect(),
        Expression::List(items) => items.iter().flat_map(|item| python::words(item)).take(MAX_WORDS + 1).collect(),
    }
}

pub fn parse(words: &[&str], exact_pillar: bool, budget: &mut Budget) -> Result<Node, TargetError> {
    if words.is_empty() {
        return invalid("the target is empty");
    }
    if words.len() > MAX_WORDS {
        return invalid(format!("a compound target has at most {MAX_WORDS} words"));
    }
    let mut parser = Parser { words, exact_pillar, regexes: 0, budget };
    let root = parser.alternatives(0)?;
    if parser.words.is_empty() { Ok(root) } else { parser.expected("\"and\" or \"or\"") }
}

struct Parser<'a> {
    words: &'a [&'a str],
    exact_pillar: bool,
    regexes: usize,
    budget: &'a mut Budget,
}

impl Parser<'_> {
    fn take(&mut self, word: &str) -> bool {
        self.words.first() == Some(&word) && self.words.split_off_first().is_some()
    }

    fn expected<T>(&self, what: &str) -> Result<T, TargetError> {
        let found = self.words.first().map_or("the end".to_owned(), |word| excerpt(word));
        invalid(format!("the compound target has {found} where {what} belongs (spaces must surround a parenthesis)"))
    }

    fn alternatives(&mut self, depth: usize) -> Result<Node, TargetError> {
        let mut parts = vec![self.conditions(depth)?];
        while self.take("or") {
            parts.push(self.conditions(depth)?);
        }
        Ok(Node::Any(parts))
    }

    fn conditions(&mut self, depth: usize) -> Result<Node, TargetError> {
        let mut parts = Vec::new();
        // "a not b" is "a and not b".
        while parts.is_empty() || self.take("and") || self.words.first() == Some(&"not") {
            parts.push(if self.take("not") { Node::Not(self.operand(depth)?.into()) } else { self.operand(depth)? });
        }
        Ok(Node::All(parts))
    }

    fn operand(&mut self, depth: usize) -> Result<Node, TargetError> {
        if self.take("(") {
            if depth == MAX_NESTING {
                return invalid(format!("a compound target nests at most {MAX_NESTING} deep"));
            }
            let inner = self.alternatives(depth + 1)?;
            return if self.take(")") { Ok(inner) } else { self.expected("\")\"") };
        }
        match self.words {
            [word, rest @ ..] if !OPERATORS.contains(word) => {
                self.words = rest;
                self.term(word)
            }
            _ => self.expected("a target"),
        }
    }

    fn term(&mut self, word: &str) -> Result<Node, TargetError> {
        let Some((engine, delimiter, pattern)) = prefixed(word) else {
            return Node::term(TargetType::Glob, word, ":", self.budget);
        };
        self.regexes += usize::from("EPJ".contains(engine));
        if self.regexes > MAX_REGEXES {
            return invalid(format!("a compound target has at most {MAX_REGEXES} regular expressions"));
        }
        let kind = match engine {
            'I' | 'J' if self.exact_pillar => TargetType::PillarExact,
            'G' => TargetType::Grain,
            'P' => TargetType::GrainPcre,
            'I' => TargetType::Pillar,
            'J' => TargetType::PillarPcre,
            'L' => TargetType::List,
            'N' => TargetType::Nodegroup,
            'S' => TargetType::Ipcidr,
            'E' => TargetType::Pcre,
            'R' => TargetType::Range,
            _ => {
                return Ok(Node::Unsupported(format!("the resource target {} cannot be resolved here", excerpt(word))));
            }
        };
        Node::term(kind, pattern, delimiter, self.budget)
    }
}

/// The letter, delimiter and pattern of a word such as `G@os:Debian` or `G|@os|Debian`.
fn prefixed(word: &str) -> Option<(char, &str, &str)> {
    fn pattern(text: &str) -> Option<&str> {
        text.strip_prefix('@').filter(|pattern| !pattern.is_empty())
    }
    let engine = word.chars().next().filter(|letter| "GPIJLNSERTM".contains(*letter))?;
    let rest = &word[1..];
    let (delimiter, behind) = rest.split_at(rest.chars().next()?.len_utf8());
    match pattern(behind) {
        Some(pattern) if "GPIJ".contains(engine) => Some((engine, delimiter, pattern)),
        _ => Some((engine, ":", pattern(rest)?)),
    }
}
