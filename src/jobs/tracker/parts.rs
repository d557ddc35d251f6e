//! A master's part of a call to several, when that master is slow or fails.

use std::sync::Arc;

use super::{LiveJob, Tracker};
use crate::{
    engine::EngineError,
    jobs::state::Input,
    model::{MasterName, Part, PartStatus},
};

impl Tracker {
    /// A master that is frozen must not keep a job that others have finished open for long.
    pub async fn within_fan_out<T>(
        &self,
        master: &MasterName,
        request: impl Future<Output = Result<T, EngineError>>,
    ) -> Result<T, EngineError> {
        let capabilities = self.masters.capabilities(master);
        let limit = (capabilities.timeout + capabilities.gather_job_timeout).max(std::time::Duration::from_secs(15));
        let silent = |_| Err(EngineError::Unanswered(format!("no answer in {} s", limit.as_secs())));
        tokio::time::timeout(limit, request).await.unwrap_or_else(silent)
    }

    /// Ends the wait for a master of a call to several. `names` are the results that it was being sent.
    pub fn fail_part(
        self: &Arc<Self>,
        live: &Arc<LiveJob>,
        master: &MasterName,
        names: Vec<String>,
        error: &EngineError,
    ) {
        let status = if matches!(error, EngineError::Unanswered(_)) { PartStatus::Unknown } else { PartStatus::Failed };
        let reason = Some(live.lock().hidden.mask_text(&error.to_string()));
        self.apply(
            live,
            Input::PartFailed { master: master.clone(), part: Part { status, reason, ..Part::default() }, names },
        );
    }
}
