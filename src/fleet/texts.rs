//! Keeps each distinct text once. Most of a minion's grains are the same as thousands of others'.

use std::{collections::HashSet, sync::Arc};

use string_interner::{DefaultStringInterner, DefaultSymbol};

use crate::{model::Json, salt::Grains};

pub type Symbol = DefaultSymbol;

/// Less garbage than this is never worth a compaction.
const MIN_GARBAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Texts {
    interner: DefaultStringInterner,
    name_lists: HashSet<Arc<[Symbol]>>,
    bytes: usize,
    /// An upper bound on the bytes of texts that no minion uses.
    garbage_bytes: usize,
    /// A compaction raises it, and changes every symbol.
    pub generation: u64,
}

/// Grains as symbols. Each value is JSON.
#[derive(PartialEq)]
pub struct Interned {
    names: Arc<[Symbol]>,
    values: Box<[Symbol]>,
    pub is_cut: bool,
}

impl Interned {
    pub fn get(&self, name: Symbol) -> Option<Symbol> {
        self.names.iter().position(|known| *known == name).map(|at| self.values[at])
    }

    fn pairs(&self) -> impl Iterator<Item = (Symbol, Symbol)> {
        self.names.iter().copied().zip(self.values.iter().copied())
    }
}

impl Texts {
    pub fn intern(&mut self, text: &str) -> Symbol {
        let known = self.interner.len();
        let symbol = self.interner.get_or_intern(text);
        self.bytes += if self.interner.len() > known { text.len() } else { 0 };
        symbol
    }

    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.interner.get(text)
    }

    pub fn text(&self, symbol: Symbol) -> &str {
        self.interner.resolve(symbol).unwrap_or_default()
    }

    pub fn json(&self, symbol: Symbol) -> Json {
        Json::from_text(self.text(symbol).to_owned()).unwrap_or_else(|_| Json::from(&serde_json::Value::Null))
    }

    pub fn intern_grains(&mut self, grains: &Grains) -> Interned {
        self.intern_pairs(grains.values.iter().map(|(name, value)| (name.as_str(), value.text())), grains.is_cut)
    }

    fn intern_pairs<'a>(&mut self, pairs: impl Iterator<Item = (&'a str, &'a str)>, is_cut: bool) -> Interned {
        let (names, values): (Vec<_>, Vec<_>) =
            pairs.map(|(name, value)| (self.intern(name), self.intern(value))).unzip();
        let names = self.name_lists.get(&names[..]).cloned().unwrap_or_else(|| names.into());
        self.name_lists.insert(names.clone());
        Interned { names, values: values[..].into(), is_cut }
    }

    pub fn grains(&self, grains: &Interned) -> Grains {
        let values = grains.pairs().map(|(name, value)| (self.text(name).to_owned(), self.json(value)));
        Grains { values: values.collect(), is_cut: grains.is_cut }
    }

    /// Notes that a minion no longer uses a text. Others may.
    pub fn release(&mut self, symbol: Symbol) {
        self.garbage_bytes += self.text(symbol).len();
    }

    pub fn release_grains(&mut self, old: &Interned, new: Option<&Interned>) {
        for (name, value) in old.pairs() {
            match new.and_then(|new| new.get(name)) {
                Some(kept) if kept == value => {}
                Some(_) => self.release(value),
                None => [name, value].into_iter().for_each(|symbol| self.release(symbol)),
            }
        }
    }

    pub fn needs_compaction(&self) -> bool {
        self.garbage_bytes > MIN_GARBAGE_BYTES.max(self.bytes / 2)
    }

    /// An empty table, into which to [copy](Texts::copy_grains) what is still used.
    pub fn successor(&self) -> Self {
        Self { generation: self.generation + 1, ..Self::default() }
    }

    pub fn copy_grains(&mut self, old: &Self, grains: &Interned) -> Interned {
        self.intern_pairs(grains.pairs().map(|(name, value)| (old.text(name), old.text(value))), grains.is_cut)
    }
}
