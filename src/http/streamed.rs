//! Replies that are too large to hold: their text is sent as it is made, with returns that are read on the way.

use std::sync::Arc;

use axum::body::Body;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::state::Api;
use crate::{model::Return, returner::StoreError};

/// A reply is sent in writes of about this size.
pub const CHUNK: usize = 128 << 10;

pub enum Piece {
    Text(String),
    /// The value of the next return.
    Value,
}

/// A failure in the first two chunks becomes an error reply. A later one breaks the connection, so that no client
/// mistakes a cut reply for a complete one.
pub async fn body(
    chunks: impl Stream<Item = Result<Vec<u8>, StoreError>> + Send + 'static,
) -> Result<Body, StoreError> {
    let mut chunks = Box::pin(chunks);
    let first = chunks.try_next().await?.unwrap_or_default();
    Ok(match chunks.try_next().await? {
        None => Body::from(first),
        Some(second) => Body::from_stream(stream::iter([Ok(first), Ok(second)]).chain(chunks)),
    })
}

impl Api {
    /// `returns` has one for each [`Piece::Value`]. `write` appends a piece of JSON in the reply's layout.
    pub(super) async fn body_of(
        &self,
        pieces: impl Iterator<Item = Piece> + Send + 'static,
        returns: Vec<Arc<Return>>,
        write: fn(&str, &mut Vec<u8>),
    ) -> Result<Body, StoreError> {
        let mut returns = self.jobs.history.loaded(returns);
        body(async_stream::try_stream! {
            let mut chunk = Vec::new();
            for piece in pieces {
                match piece {
                    Piece::Text(text) => write(&text, &mut chunk),
                    Piece::Value => returns.try_next().await?.iter().for_each(|answer| write(answer.value.text(), &mut chunk)),
                }
                if chunk.len() >= CHUNK {
                    // A chunk that grew would be copied each time.
                    yield std::mem::replace(&mut chunk, Vec::with_capacity(2 * CHUNK));
                }
            }
            if !chunk.is_empty() {
                yield chunk;
            }
        })
        .await
    }
}
