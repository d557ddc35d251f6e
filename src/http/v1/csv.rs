//! Tables for spreadsheets, in which no cell is a formula.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::Stream;
use serde_json::Value;

use crate::{http::streamed::CHUNK, jobs::JobError};

pub const MEDIA_TYPE: &str = "text/csv";

/// A failure breaks the connection, so that no client mistakes a cut table for a whole one.
pub fn download(name: &str, chunks: impl Stream<Item = Result<Vec<u8>, JobError>> + Send + 'static) -> Response {
    let disposition = format!("attachment; filename=\"{name}.csv\"");
    let headers = [(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, &disposition)];
    (headers, Body::from_stream(chunks)).into_response()
}

/// A table that is sent as it is written.
pub struct Table {
    unsent: csv::Writer<Vec<u8>>,
}

impl Table {
    pub fn new<'a>(heads: impl IntoIterator<Item = &'a str>) -> Self {
        let mut unsent = csv::Writer::from_writer(Vec::new());
        // Writing to memory cannot fail.
        let _ = unsent.write_record(heads.into_iter().map(|head| cell(&head.into())));
        Self { unsent }
    }

    /// Gives what has gathered, once that is worth a write.
    pub async fn add<'a>(&mut self, row: impl IntoIterator<Item = &'a Value>) -> Option<Vec<u8>> {
        let _ = self.unsent.write_record(row.into_iter().map(cell));
        if self.unsent.get_ref().len() < CHUNK {
            return None;
        }
        // A client that reads quickly must not keep the thread from other requests.
        tokio::task::yield_now().await;
        std::mem::replace(&mut self.unsent, csv::Writer::from_writer(Vec::new())).into_inner().ok()
    }

    pub fn finish(self) -> Vec<u8> {
        self.unsent.into_inner().unwrap_or_default()
    }
}

/// An apostrophe keeps a spreadsheet from running a text as a formula. Some part cells at a semicolon or a tab too.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::Number(number) => return number.to_string(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '"')
            .starts_with(['=', '+', '-', '@'])
    };
    text.split_inclusive([';', '\t', '\r', '\n'])
        .flat_map(|part| [if is_formula(part) { "'" } else { "" }, part])
        .collect()
}
