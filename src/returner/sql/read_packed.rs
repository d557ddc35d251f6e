//! Reads packed values. Pieces that many values share are kept in memory.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    packing::{Piece, Pieces, StoredValue, Times},
    reader::Reader,
    select::Select,
    write_packed::digest_in,
};
use crate::{
    db::{DbError, FromRow, Row, to_json},
    model::{Abridged, Jid},
    returner::{StoreError, large_reads::parse},
};

const CACHE_BYTES: usize = 8 << 20;
/// A larger piece is a whole value, and seldom read twice.
const MAX_CACHED_BYTES: usize = 64 << 10;

/// A value's job and digest.
pub type Key = (Jid, i64);

#[derive(Default)]
pub struct PackedReads {
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    pieces: Pieces,
    bytes: usize,
}

struct PackedRow {
    key: Key,
    value: StoredValue,
}

impl FromRow for PackedRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let layout = match row.json("ranges")? {
            Some(ranges) => Some((digest_in(row, "layout_digest")?, ranges)),
            None => None,
        };
        let times =
            row.get::<Option<String>>("times")?.zip(row.get("timing")?).map(|(hex, header)| Times { hex, header });
        let value = StoredValue { layout, times, host: row.get("host")?, own: row.get("own")? };
        Ok(Self { key: (row.get("jid")?, row.get("digest")?), value })
    }
}

struct PieceRow {
    id: i64,
    piece: Piece,
}

impl FromRow for PieceRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get("id")?, piece: Piece { digest: digest_in(row, "hex")?, text: row.get("text")? } })
    }
}

impl PackedReads {
    /// Each key comes with its value's size. `None` if one of them has been removed since its row was read.
    pub async fn read(
        &self,
        reader: &Reader,
        sizes: HashMap<Key, usize>,
        is_abridged: bool,
    ) -> Result<Option<HashMap<Key, Abridged>>, StoreError> {
        if sizes.is_empty() {
            return Ok(Some(HashMap::new()));
        }
        let keys = to_json(&Vec::from_iter(sizes.keys()))?;
        let rows: Vec<PackedRow> = reader.fetch(Select::packed_values(&reader.db, keys)).await?;
        if rows.len() < sizes.len() {
            return Ok(None);
        }
        let pieces = self.pieces(reader, &rows, is_abridged).await?;
        let unpack = move || {
            let unpacked = |row: PackedRow| Some((row.key, row.value.unpack(&pieces, is_abridged)?));
            Ok(rows.into_iter().map(unpacked).collect::<Option<HashMap<_, _>>>())
        };
        let values = parse(sizes.values().sum(), unpack).await?;
        if values.is_none() {
            *self.cache.lock() = Cache::default();
        }
        Ok(values)
    }

    async fn pieces(&self, reader: &Reader, rows: &[PackedRow], is_abridged: bool) -> Result<Pieces, StoreError> {
        // An abridged value has no digest to show that a piece in memory is from before a restore.
        let uses_cache = !is_abridged;
        let mut pieces = Pieces::default();
        let mut missing = BTreeSet::new();
        {
            let cache = self.cache.lock();
            for id in rows.iter().flat_map(|row| row.value.piece_ids(is_abridged)) {
                match cache.pieces.get(&id).filter(|_| uses_cache) {
                    Some(piece) => _ = pieces.entry(id).or_insert_with(|| piece.clone()),
                    None => _ = missing.insert(id),
                }
            }
        }
        if missing.is_empty() {
            return Ok(pieces);
        }
        let fetched: Vec<PieceRow> = reader.fetch(Select::pieces(&reader.db, to_json(&missing)?)).await?;
        let mut cache = self.cache.lock();
        for PieceRow { id, piece } in fetched {
            let piece = Arc::new(piece);
            if uses_cache && piece.text.len() <= MAX_CACHED_BYTES {
                cache.add(id, piece.clone());
            }
            pieces.insert(id, piece);
        }
        Ok(pieces)
    }
}

impl Cache {
    /// A full cache starts anew. The pieces that all values share are back after one page.
    fn add(&mut self, id: i64, piece: Arc<Piece>) {
        if self.bytes > CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += piece.text.len() + 96;
        self.pieces.insert(id, piece);
    }
}
