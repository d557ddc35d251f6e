//! Principals that no credential stands behind.

use std::sync::Arc;

use serde_json::Value;

use super::{
    acl::{Acl, Matching},
    grant::{Basis, Grant},
    principal::Principal,
};
use crate::{cluster::Masters, model::User};

/// The power to make such principals. There is one in a gateway, and the policy keeps it to itself.
pub struct StandIns {
    pub(super) masters: Arc<Masters>,
}

impl StandIns {
    /// For asking what someone with these permissions could do.
    pub fn imagined(&self, user: User, perms: Vec<Value>) -> Principal {
        let acl = Acl::new(perms, Matching::of(&user.eauth));
        Principal::new(Grant::new(user, acl.into(), Basis::Module).into(), None, &self.masters)
    }

    /// For a job of saltgate's own, in a caller's name and on their master. It goes by the master's key.
    pub fn unlimited(&self, caller: &Principal) -> Principal {
        let grant = Grant::new(caller.user().clone(), Acl::unlimited().into(), Basis::Module);
        let grant = Grant { master: Some(caller.master_address()), ..grant };
        Principal::new(grant.into(), None, &self.masters).on_behalf_of(caller.owner().clone())
    }
}
