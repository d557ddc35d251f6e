//! SIGINT and SIGTERM, while a job starts or is followed.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::Failure;

/// From when this is made, the signals no longer end the process. So one during a call's start does not lose its jid.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self, Failure> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Gives the exit status that a shell has for the signal.
    pub async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }

    /// Waits for the reply that names a job, and also gives the status of a signal that came meanwhile. Only a second
    /// signal ends the wait.
    pub async fn hold<T>(
        &mut self,
        start: impl Future<Output = Result<T, Failure>>,
    ) -> Result<(T, Option<u8>), Failure> {
        let mut start = std::pin::pin!(start);
        let mut caught = None;
        loop {
            tokio::select! {
                job = &mut start => return Ok((job?, caught)),
                status = self.next() => match caught.replace(status) {
                    None => note!("waiting to learn whether the job has started; interrupt again to give up"),
                    Some(_) => return Err(Failure::new("the job may have started: see `saltgate jobs`").with_status(status)),
                },
            }
        }
    }
}
