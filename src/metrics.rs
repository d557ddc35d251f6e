//! Everything that `/metrics` reports.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels<const N: usize> = [(&'static str, String); N];
type Latencies<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

fn latency() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 4.0, 10))
}

macro_rules! metrics {
    ($($name:ident: $kind:ty = $new:expr, $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(#[doc = $help] pub $name: $kind,)*
        }

        impl Metrics {
            fn new() -> Self {
                let mut registry = Registry::with_prefix("saltgate");
                $(let $name: $kind = $new;
                registry.register(stringify!($name), $help, $name.clone());)*
                Self { registry, $($name),* }
            }
        }
    };
}

metrics! {
    requests: Family<Labels<3>, Counter> = Family::default(), "HTTP requests by method, route and status";
    request_seconds: Latencies<1> = Family::new_with_constructor(latency), "Time to a reply's first byte, by route";
    streams: Gauge = Gauge::default(), "Open event streams";
    jobs_running: Gauge = Gauge::default(), "Jobs that have not ended";
    jobs_ended: Family<Labels<2>, Counter> = Family::default(), "Jobs that ended, by client and status";
    minions_by_presence: Family<Labels<2>, Gauge> = Family::default(), "Minions by master and presence";
    minions_by_health: Family<Labels<2>, Gauge> = Family::default(), "Minions by master and health";
    events: Counter = Counter::default(), "Events that passed through the bus";
    bus_lag_seconds: Histogram = latency(), "Time from an event's stamp until subscribers could read it";
    gaps: Counter = Counter::default(), "Times that a subscriber was told of missing events";
    store_write_seconds: Histogram = latency(), "Time to write one batch to the store";
    store_bytes: Family<Labels<1>, Gauge> = Family::default(), "Size of the SQL database, with its indexes";
    store_daily_growth_bytes: Family<Labels<1>, Gauge> = Family::default(), "Its growth in a day, by the last day's";
    store_free_bytes: Family<Labels<1>, Gauge> = Family::default(), "Free room on the disk of an SQLite database";
    restore_unresolved: Gauge = Gauge::default(), "1 from a restore of the database until an admin resumes its work";
    records_dropped: Counter = Counter::default(), "Records that neither the store nor the spool could take";
    spool_bytes: Gauge = Gauge::default(), "Size of what waits in the spool for the store";
    spool_full: Gauge = Gauge::default(), "1 while the spool or its disk is full";
    log_lines_dropped: Counter = Counter::default(), "Ordinary log lines lost while standard error was not read";
    audit_records_dropped: Counter = Counter::default(), "Audit records lost while standard error was not read";
    webhook_attempts: Family<Labels<1>, Counter> = Family::default(), "Attempts at deliveries, by their status afterwards";
    webhook_deliveries_dropped: Counter = Counter::default(), "Deliveries that a full backlog had no room for";
    task_panics: Counter = Counter::default(), "Background tasks that panicked";
    task_runs: Family<Labels<2>, Counter> = Family::default(), "Runs of periodic tasks, by task and outcome";
    task_failing: Family<Labels<1>, Gauge> = Family::default(), "1 while the last run of a periodic task has failed";
    work_runs: Family<Labels<2>, Counter> = Family::default(), "Turns at durable work, by kind and outcome";
    master_seconds: Latencies<1> = Family::new_with_constructor(latency), "Time for the master to answer, by cmd";
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn render(&self, with_fleet: bool) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text.split_inclusive('\n').filter(|line| with_fleet || !line.starts_with("saltgate_minions_by_")).collect()
    }
}
