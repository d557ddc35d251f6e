//! saltgate's own rights, such as `admin`.

use super::error::PolicyError;
use crate::{
    audit,
    identity::{Principal, acl::Right},
};

/// `what` is the act that needs it, for the refusal and its audit record.
pub fn check_right(principal: &Principal, right: Right, what: &str) -> Result<(), PolicyError> {
    principal.check_token()?;
    if principal.has(right) {
        return Ok(());
    }
    let why = format!("{} may not {what}: that takes the permission {{'@saltgate': [{right}]}}", principal.user());
    audit::denial(principal, what, &why);
    Err(PolicyError::Forbidden(why))
}
