//! Runs one create, update or delete of one resource.

mod call;
mod context;
mod wait;

use self::context::Exit;
pub use self::{
    call::AWAITS_APPROVAL,
    context::{Report, Step, StepContext},
};
use super::{
    lifecycle::{Outcome, Verdict},
    prepare::DEFAULT_WAIT,
    template::Template,
};
use crate::template::{Filled, Task};

/// `None` if the step is left to the next turn.
pub async fn run(step: Step) -> Option<Outcome> {
    let Some(template) = &step.context.template else {
        let why = "the stack's template was encrypted with another --secret-file";
        return Some(Outcome::because(Verdict::Failed, why));
    };
    match run_task(&step, template).await {
        Ok(outcome) | Err(Exit::Ended(outcome)) => {
            Some(Outcome { reason: outcome.reason.map(|reason| template.hidden.mask_text(&reason)), ..outcome })
        }
        Err(Exit::HandedOver) => None,
    }
}

async fn run_task(step: &Step, template: &Template) -> Result<Outcome, Exit> {
    let Filled { task, expect, timeout, secrets, .. } = step.fill()?;
    match task {
        Task::Call(call) => call::CallStep { step, template, expect, timeout, secrets }.run(*call).await,
        Task::WaitFor(wait) => wait::WaitStep { step, wait }.run(timeout.unwrap_or(DEFAULT_WAIT)).await,
    }
}
