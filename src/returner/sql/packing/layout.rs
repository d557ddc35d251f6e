//! The list of a value's pieces: by their content before they are stored, and by their ids afterwards.

use std::ops::Range;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The first half of a SHA-256. Minions choose the texts, so a quicker hash would let one forge another's return.
pub type Digest = [u8; 16];

pub(super) fn digest_of(bytes: &[u8]) -> Digest {
    let mut half = Digest::default();
    half.copy_from_slice(&digest(&SHA256, bytes).as_ref()[..size_of::<Digest>()]);
    half
}

/// Where a piece stands in a value.
#[derive(Clone, Copy, PartialEq)]
pub struct Slot {
    pub position: usize,
    pub run_num: i64,
    /// Its state did nothing, and has a duration.
    pub is_plain: bool,
}

/// Makes a layout's digest from its slots and the digests of their pieces.
#[derive(Default)]
pub(super) struct LayoutHasher {
    bytes: Vec<u8>,
}

impl LayoutHasher {
    pub fn add(&mut self, slot: Slot, piece: &Digest) {
        self.bytes.extend((slot.position as u64).to_le_bytes());
        self.bytes.extend(slot.run_num.to_le_bytes());
        self.bytes.push(slot.is_plain.into());
        self.bytes.extend(piece);
    }

    pub fn finish(&self) -> Digest {
        digest_of(&self.bytes)
    }
}

/// A layout that may not be stored yet.
pub struct Layout {
    pub digest: Digest,
    /// All pieces, one after the other.
    texts: String,
    pieces: Vec<NewPiece>,
}

struct NewPiece {
    slot: Slot,
    digest: Digest,
    text: Range<usize>,
}

impl Layout {
    /// Each piece is a range of `texts`.
    pub(super) fn new(texts: String, pieces: Vec<(Slot, Range<usize>)>) -> Self {
        let mut hasher = LayoutHasher::default();
        let hashed = |(slot, text): (Slot, Range<usize>)| {
            let digest = digest_of(texts[text.clone()].as_bytes());
            hasher.add(slot, &digest);
            NewPiece { slot, digest, text }
        };
        let pieces = pieces.into_iter().map(hashed).collect();
        Self { digest: hasher.finish(), texts, pieces }
    }

    pub fn pieces(&self) -> impl Iterator<Item = (Digest, &str)> {
        self.pieces.iter().map(|piece| (piece.digest, &self.texts[piece.text.clone()]))
    }

    /// `None` if a piece has no id.
    pub fn ranges(&self, id_of: impl Fn(&Digest) -> Option<i64>) -> Option<Ranges> {
        let mut ranges = Vec::<PieceRange>::new();
        for NewPiece { slot, digest, .. } in &self.pieces {
            let id = id_of(digest)?;
            match ranges.last_mut() {
                Some(last) if last.at(last.count) == (*slot, id) => last.count += 1,
                _ => ranges.push(PieceRange { first: *slot, first_piece: id, count: 1 }),
            }
        }
        Some(Ranges { ranges })
    }
}

/// A stored layout. New pieces get their ids in the order of their states, so a few ranges cover a run.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ranges {
    ranges: Vec<PieceRange>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
struct PieceRange {
    first: Slot,
    first_piece: i64,
    count: usize,
}

impl PieceRange {
    fn at(&self, step: usize) -> (Slot, i64) {
        let slot =
            Slot { position: self.first.position + step, run_num: self.first.run_num + step as i64, ..self.first };
        (slot, self.first_piece + step as i64)
    }
}

impl From<[u64; 5]> for PieceRange {
    fn from([position, piece, count, run_num, is_plain]: [u64; 5]) -> Self {
        let first = Slot { position: position as usize, run_num: run_num as i64, is_plain: is_plain == 1 };
        Self { first, first_piece: piece as i64, count: count as usize }
    }
}

impl From<PieceRange> for [u64; 5] {
    fn from(PieceRange { first, first_piece, count }: PieceRange) -> Self {
        [first.position as u64, first_piece as u64, count as u64, first.run_num as u64, first.is_plain.into()]
    }
}

impl Ranges {
    /// Each slot with its piece's id, in the order of their positions.
    pub fn slots(&self) -> impl Iterator<Item = (Slot, i64)> {
        self.ranges.iter().flat_map(|range| (0..range.count).map(|step| range.at(step)))
    }

    pub fn ids(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges.iter().map(|range| range.first_piece as u64..range.first_piece as u64 + range.count as u64)
    }
}
