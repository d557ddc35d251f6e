//! Who may start a stack's calls.

use super::{StackError, Stacks, template::Request};
use crate::{
    auth::{Principal, audit},
    template::{Occasion, refusals},
};

impl Stacks {
    /// Adds the calls that the owner may not make to the request's faults.
    pub(super) async fn check_owner(&self, owner: &Principal, request: &mut Request) -> Result<(), StackError> {
        let calls = &request.calls;
        let hidden = &request.template.hidden;
        for refusal in refusals(&self.auth, &self.jobs, owner, calls, hidden, Occasion::Start).await?.0 {
            request.faults.add(refusal.path, refusal.detail);
        }
        Ok(())
    }

    /// A stack's calls run as its owner, so someone else may start them only if they could make them all themselves.
    pub(super) async fn check_non_owner(
        &self,
        caller: &Principal,
        request: Option<&Request>,
        name: &str,
    ) -> Result<(), StackError> {
        let refusal = match request.filter(|request| !request.calls.is_empty()) {
            Some(Request { calls, template, .. }) => {
                let refused = refusals(&self.auth, &self.jobs, caller, calls, &template.hidden, Occasion::Sponsor);
                refused.await?.0.first().map(ToString::to_string)
            }
            None => {
                (!caller.may_fire_events()).then(|| "with no call to go by, that takes the permission @events".into())
            }
        };
        let Some(why) = refusal else { return Ok(()) };
        audit::denial(caller, &format!("change stack {name}"), &why);
        Err(StackError::Forbidden(format!("stack {name} is someone else's, and you may not change it: {why}")))
    }
}
