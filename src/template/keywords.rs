//! Tells the keywords that an author wrote into `arg` from values that only look like one.

use serde_json::Value;

use super::expression::Expression;
use crate::salt::arguments;

const KEYWORDS_MARK: &str = "__kwarg__";

pub fn is_written_literally(argument: &Expression) -> bool {
    match argument {
        Expression::Literal(_) => true,
        Expression::Map(fields) => {
            fields.iter().any(|(name, mark)| name == KEYWORDS_MARK && matches!(mark, Expression::Literal(_)))
        }
        _ => false,
    }
}

pub fn reads_as_keyword(value: &Value) -> bool {
    value[KEYWORDS_MARK] == true || value.as_str().and_then(arguments::split_keyword).is_some()
}
