use tokio::sync::Semaphore;

/// Runs computations on threads that serve no requests, a few at a time and in the order of their arrival.
pub struct Offload(Semaphore);

impl Offload {
    pub const fn new(at_a_time: usize) -> Self {
        Self(Semaphore::const_new(at_a_time))
    }

    pub async fn run<T: Send + 'static>(&'static self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The work goes on when its caller hangs up, so the permit goes with the work.
        let permit = self.0.acquire().await;
        match tokio::task::spawn_blocking(move || (work(), drop(permit)).0).await {
            Ok(outcome) => outcome,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and drops this task too.
            Err(_) => std::future::pending().await,
        }
    }
}
