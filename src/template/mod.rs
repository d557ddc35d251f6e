//! What stacks and actions share: typed parameters, and calls with functions in their values.

mod expression;
mod keywords;
mod parameters;
mod permission;
mod shown;
mod side_calls;
mod task;

pub use self::{
    expression::{Attributes, Expression, FillError, Reader, Scope},
    parameters::{Parameter, Parameters, texts_in},
    permission::{Occasion, misreading, refusals},
    shown::shown,
    task::{Filled, Task, TaskTemplate, Wait},
};

const MAX_NAME_BYTES: usize = 128;
pub const NAME_RULE: &str =
    "a name has 1 to 128 ASCII letters, digits, `_`, `-` and `.`, and begins with neither of the last two";

/// Such a name is safe in a tag, a glob and a URL.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}
