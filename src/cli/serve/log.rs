//! The log. A thread of its own writes it to standard error, and nothing else ever waits for that thread.
//!
//! While the reader of standard error is stalled, lines wait in memory. Ordinary lines are dropped first, which leaves
//! room for audit records. When writing resumes, an audit record says how many of each were lost.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tracing::Metadata;
use tracing_subscriber::{EnvFilter, fmt::MakeWriter};

use crate::{config::LogFormat, metrics::METRICS};

const AUDIT: &str = "audit";
/// With this much waiting, further ordinary lines are dropped.
const MAX_WAITING_BYTES: usize = 4 << 20;
/// With this much waiting, audit records are dropped too.
const MAX_WAITING_AUDIT_BYTES: usize = 64 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static LOG: Queue = Queue::new();

struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

struct Waiting {
    text: Vec<u8>,
    is_writing: bool,
    dropped_lines: u64,
    dropped_audit_records: u64,
}

/// Waits a moment, when it is dropped, for the last lines to be written.
pub struct FlushGuard;

pub fn start(format: LogFormat) -> io::Result<FlushGuard> {
    let on_terminal = io::stderr().is_terminal();
    let filter = filter(std::env::var("SALTGATE_LOG").ok().as_deref());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(&LOG).with_ansi(on_terminal);
    let installed = if format == LogFormat::Text || (format == LogFormat::Auto && on_terminal) {
        logger.try_init()
    } else {
        logger.json().flatten_event(true).with_span_list(false).with_ansi(false).try_init()
    };
    // A program that embeds saltgate keeps its own subscriber.
    if installed.is_ok() {
        std::thread::Builder::new().name("log".into()).spawn(|| LOG.write_forever())?;
        // The default hook writes to standard error itself, and could block.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    Ok(FlushGuard)
}

/// Audit records are always logged, whatever the setting says.
fn filter(setting: Option<&str>) -> EnvFilter {
    let with_audit = |setting: &str| {
        let others = setting.split(',').filter(|directive| !directive.is_empty() && !directive.contains(AUDIT));
        others.chain(["audit=info"]).collect::<Vec<_>>().join(",")
    };
    let given = setting.and_then(|setting| EnvFilter::try_new(with_audit(setting)).ok());
    given.unwrap_or_else(|| EnvFilter::new("info,sqlx=warn"))
}

impl Queue {
    const fn new() -> Self {
        let waiting = Waiting { text: Vec::new(), is_writing: false, dropped_lines: 0, dropped_audit_records: 0 };
        Self { waiting: Mutex::new(waiting), changed: Condvar::new() }
    }

    fn write_forever(&self) {
        loop {
            let mut waiting = self.waiting.lock();
            waiting.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut waiting, |waiting| waiting.text.is_empty());
            let empty = Waiting { text: Vec::new(), is_writing: true, dropped_lines: 0, dropped_audit_records: 0 };
            let Waiting { text, dropped_lines, dropped_audit_records, .. } = std::mem::replace(&mut *waiting, empty);
            drop(waiting);
            if dropped_lines + dropped_audit_records > 0 {
                tracing::warn!(target: AUDIT, dropped_lines, dropped_audit_records, "log lost");
            }
            // There is nowhere to report that this failed.
            let _ = io::stderr().write_all(&text);
        }
    }
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        let is_behind = |waiting: &mut Waiting| waiting.is_writing || !waiting.text.is_empty();
        LOG.changed.wait_while_for(&mut LOG.waiting.lock(), is_behind, FLUSH_TIMEOUT);
    }
}

/// Takes one whole line in each write.
struct LineWriter<'a> {
    queue: &'a Queue,
    is_audit: bool,
}

impl<'a> MakeWriter<'a> for &Queue {
    type Writer = LineWriter<'a>;

    fn make_writer(&'a self) -> LineWriter<'a> {
        LineWriter { queue: self, is_audit: false }
    }

    fn make_writer_for(&'a self, line: &Metadata) -> LineWriter<'a> {
        LineWriter { queue: self, is_audit: line.target() == AUDIT }
    }
}

impl Write for LineWriter<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let waiting = &mut *self.queue.waiting.lock();
        let (limit, dropped, metric) = match self.is_audit {
            true => (MAX_WAITING_AUDIT_BYTES, &mut waiting.dropped_audit_records, &METRICS.audit_records_dropped),
            false => (MAX_WAITING_BYTES, &mut waiting.dropped_lines, &METRICS.log_lines_dropped),
        };
        if waiting.text.len() < limit {
            waiting.text.extend_from_slice(line);
            self.queue.changed.notify_all();
        } else {
            *dropped += 1;
            metric.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn audit_records_outlast_ordinary_lines_and_both_are_counted_when_dropped() {
        let queue = Queue::new();
        let mebibyte = vec![b'x'; 1 << 20];
        for (is_audit, lines) in [(false, 6), (true, 63)] {
            (0..lines).for_each(|_| LineWriter { queue: &queue, is_audit }.write_all(&mebibyte).unwrap());
        }
        let waiting = queue.waiting.lock();
        assert_eq!((waiting.text.len() >> 20, waiting.dropped_lines, waiting.dropped_audit_records), (64, 2, 3));
    }
}
