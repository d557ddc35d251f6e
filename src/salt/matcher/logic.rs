//! Logic on answers that may be unknown.

/// Three-valued "or": true if any answer is true, else unknown if any is unknown.
pub fn any(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(false);
    for answer in answers {
        match answer {
            Some(true) => return answer,
            Some(false) => {}
            None => otherwise = None,
        }
    }
    otherwise
}
