use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

/// A time in seconds, of a year at most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schema(value_type = f64, minimum = 0, maximum = 31622400)]
pub struct Period(pub Duration);

impl TryFrom<f64> for Period {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= YEAR);
        duration.map(Self).ok_or("must be from 0 seconds to a year")
    }
}

impl From<Period> for f64 {
    fn from(period: Period) -> Self {
        period.0.as_secs_f64()
    }
}
