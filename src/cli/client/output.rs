//! Prints for a person. What a minion wrote is text, and never a command to the terminal.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

/// A reader that has had enough, such as `head`, is no failure.
pub fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn print_json(value: &Value) {
    print(&value.to_string());
}

pub fn printable(line: &str) -> String {
    line.chars()
        .map(|c| if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// A value on one line.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => printable(&other.to_string()),
    }
}

/// A value on indented lines: a string as it is, and anything else as YAML.
pub fn block(value: &Value) -> String {
    let whole = match value {
        Value::String(text) => text.clone(),
        other => serde_saphyr::to_string(other).unwrap_or_else(|_| other.to_string()),
    };
    whole.lines().map(|line| format!("    {}", printable(line))).collect::<Vec<_>>().join("\n")
}

pub fn print_table<const N: usize>(heads: [&str; N], mut rows: Vec<[String; N]>) {
    rows.insert(0, heads.map(str::to_owned));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}", width = width.min(48)));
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
