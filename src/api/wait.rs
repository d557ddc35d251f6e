//! How long a request waits for a job or a stack.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// How long a waiting route waits where the request does not say.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(60);

/// A time in seconds, of a day at most.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schema(value_type = f64, minimum = 0, maximum = 86400)]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= 86_400.0);
        duration.map(Self).ok_or("must be from 0 to 86400 seconds")
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.as_secs_f64()
    }
}

/// The query string of a route that starts a job.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// As the body's `wait`, where that is not given.
    pub wait: Option<Seconds>,
}
