//! How large one target may be. Its size is counted while it is read, before anything is compiled.

use super::error::{TargetError, invalid};

/// The size of a whole target. One character of a glob is the unit.
pub const MAX_SIZE: usize = 1 << 20;
pub const NAME_IN_LIST: usize = 4;
/// The longest glob, regular expression or path that is read.
pub const MAX_PATTERN_BYTES: usize = 16 << 10;

/// What is left of [`MAX_SIZE`].
pub struct Budget {
    left: usize,
}

impl Budget {
    pub fn new() -> Self {
        Self { left: MAX_SIZE }
    }

    pub fn spend(&mut self, size: usize) -> Result<(), TargetError> {
        let Some(left) = self.left.checked_sub(size) else {
            return invalid("the target is too large: use fewer terms, or smaller repeats in its regular expressions");
        };
        self.left = left;
        Ok(())
    }
}
