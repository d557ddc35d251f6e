use std::{fmt::Display, panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::watch, time::Instant};

use super::group::Tasks;
use crate::metrics::METRICS;

/// A named task that runs at once, and again after each pause. Each run's outcome is counted, and a change of outcome
/// is logged. A run that fails or panics does not end the task.
#[must_use]
pub struct Periodic {
    name: &'static str,
    pause: Duration,
    waker: Option<watch::Receiver<()>>,
}

/// Gives the pause that is to follow, where that is not the usual one.
type Run = Box<dyn Fn() -> BoxFuture<'static, Result<Option<Duration>, String>> + Send>;

impl Periodic {
    pub fn new(name: &'static str, pause: Duration) -> Self {
        Self { name, pause, waker: None }
    }

    /// A change ends the pause early.
    pub fn woken_by(self, waker: watch::Receiver<()>) -> Self {
        Self { waker: Some(waker), ..self }
    }

    /// Each run gets a clone of `state`.
    pub fn spawn<S, F, E>(self, tasks: &Tasks, state: S, run: impl Fn(S) -> F + Send + 'static)
    where
        S: Clone + Send + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        self.spawn_paced(tasks, state, move |state| run(state).map(|outcome| outcome.map(|()| None)));
    }

    /// For removing old data a little at a time. A run tells whether there may be more. The next then follows after as
    /// long as this one took, so that others get at least half of the database's time.
    pub fn spawn_sweep<S, F, E>(self, tasks: &Tasks, state: S, step: impl Fn(S) -> F + Send + 'static)
    where
        S: Clone + Send + 'static,
        F: Future<Output = Result<bool, E>> + Send + 'static,
        E: Display,
    {
        self.spawn_paced(tasks, state, move |state| {
            let began = Instant::now();
            step(state).map(move |outcome| outcome.map(|has_more| has_more.then(|| began.elapsed())))
        });
    }

    /// A run may give the pause that is to follow it.
    pub fn spawn_paced<S, F, E>(self, tasks: &Tasks, state: S, run: impl Fn(S) -> F + Send + 'static)
    where
        S: Clone + Send + 'static,
        F: Future<Output = Result<Option<Duration>, E>> + Send + 'static,
        E: Display,
    {
        let run = move || run(state.clone()).map(|outcome| outcome.map_err(|error| error.to_string())).boxed();
        tasks.spawn(self.repeat(Box::new(run)));
    }

    async fn repeat(mut self, run: Run) {
        let task = self.name;
        let mut was_failing = false;
        loop {
            if let Some(waker) = &mut self.waker {
                waker.mark_unchanged();
            }
            let next = AssertUnwindSafe(run()).catch_unwind();
            let outcome = next.await.unwrap_or_else(|_| Err("it panicked".into()));
            match &outcome {
                Err(error) if !was_failing => tracing::warn!(task, error, "a periodic task has failed"),
                Ok(_) if was_failing => tracing::info!(task, "a periodic task works again"),
                _ => {}
            }
            was_failing = outcome.is_err();
            let name = ("task", task.to_owned());
            let verdict = ("outcome", if was_failing { "failed" } else { "ok" }.to_owned());
            METRICS.task_runs.get_or_create(&[name.clone(), verdict]).inc();
            METRICS.task_failing.get_or_create(&[name]).set(was_failing.into());
            self.wait(outcome.ok().flatten().unwrap_or(self.pause)).await;
        }
    }

    async fn wait(&mut self, pause: Duration) {
        let woken = async { self.waker.as_mut()?.changed().await.ok() };
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            Some(()) = woken => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_outlives_a_failure_and_a_panic_and_each_outcome_is_counted() {
        let tasks = Tasks::default();
        let runs = Arc::new(AtomicUsize::new(0));
        let (wake, waker) = watch::channel(());
        Periodic::new("flaky", Duration::from_secs(10)).woken_by(waker).spawn(&tasks, runs.clone(), async |runs| {
            match runs.fetch_add(1, Ordering::Relaxed) {
                0 => Err("no"),
                1 => panic!("on purpose"),
                _ => Ok(()),
            }
        });
        let has = |line: &str| METRICS.render(false).contains(line);

        tokio::time::sleep(Duration::from_secs(11)).await;
        assert!(has(r#"saltgate_task_failing{task="flaky"} 1"#));
        wake.send_replace(());
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(has(r#"saltgate_task_runs_total{task="flaky",outcome="failed"} 2"#));
        assert!(has(r#"saltgate_task_runs_total{task="flaky",outcome="ok"} 1"#));
        assert!(has(r#"saltgate_task_failing{task="flaky"} 0"#));
    }
}
