use std::fmt;

use crate::config::ConfigError;

pub fn unusable(key: &str, cause: impl fmt::Display) -> ConfigError {
    ConfigError(format!("cannot use the master's setting {key}: {cause}"))
}
