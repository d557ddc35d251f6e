//! Tables for spreadsheets, in which no cell is a formula.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use serde_json::Value;

pub const MEDIA_TYPE: &str = "text/csv";

pub fn download(name: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename=\"{name}.csv\"");
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, &disposition)], body)
        .into_response()
}

pub fn written(rows: Vec<Vec<Value>>) -> Vec<u8> {
    let mut table = csv::Writer::from_writer(Vec::new());
    // Writing to memory cannot fail.
    rows.iter().for_each(|row| drop(table.write_record(row.iter().map(cell))));
    table.into_inner().unwrap_or_default()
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
