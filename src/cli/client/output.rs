//! Prints for a person. What a minion wrote is text, and never a command to the terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{Timestamp, big_integers};

pub fn print(line: &str) {
    output!("{}", big_integers::restore(line));
}

pub fn print_json(value: &impl Serialize) {
    print(&json!(value).to_string());
}

pub fn print_yaml(value: &impl Serialize) {
    let value = json!(value);
    serde_saphyr::to_string(&value)
        .unwrap_or_else(|_| value.to_string())
        .lines()
        .for_each(|line| print(&printable(line)));
}

pub fn printable(line: &str) -> String {
    line.chars()
        .map(|c| if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The first few of `count` minions.
pub fn some_names(names: &[impl std::borrow::Borrow<str>], count: usize) -> String {
    const SHOWN: usize = 4;
    let shown = if count > SHOWN + 1 { SHOWN.min(names.len()) } else { names.len() };
    let listed = printable(&names[..shown].join(", "));
    if count > shown { format!("{listed} and {} more", count - shown) } else { listed }
}

/// A value on one line, by its JSON form. What is absent is a dash.
pub fn text(value: &impl Serialize) -> String {
    match &json!(value) {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => printable(&other.to_string()),
    }
}

/// A name such as `no_response`, as words.
pub fn words(name: &impl Serialize) -> String {
    text(name).replace('_', " ")
}

pub fn to_the_second(time: Timestamp) -> String {
    format!("{:.19}Z", time.to_string())
}

/// A value on indented lines: a string as it is, and anything else as YAML.
pub fn block(value: &Value) -> String {
    let whole = match value {
        Value::String(text) => text.clone(),
        other => serde_saphyr::to_string(other).unwrap_or_else(|_| other.to_string()),
    };
    whole.lines().map(|line| format!("    {}", printable(line))).collect::<Vec<_>>().join("\n")
}

pub fn print_table<'a>(heads: impl IntoIterator<Item = &'a str>, rows: Vec<impl IntoIterator<Item = String>>) {
    let mut rows: Vec<Vec<_>> = rows.into_iter().map(Vec::from_iter).collect();
    rows.insert(0, heads.into_iter().map(printable).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}", width = width.min(60)));
        print(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}

/// Drawn only on a terminal, and gone when it is dropped.
pub fn progress(total: u64, what: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} [{bar:30}] {pos}/{len} {elapsed}");
    let bar = ProgressBar::new(total).with_message(what).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    bar
}
