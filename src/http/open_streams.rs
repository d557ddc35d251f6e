//! Limits how many streams one user has open.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::problem::Problem;
use crate::{metrics::METRICS, model::User};

pub struct OpenStreams {
    max_per_user: usize,
    counts: Mutex<HashMap<User, usize>>,
}

impl OpenStreams {
    pub fn new(max_per_user: usize) -> Self {
        Self { max_per_user, counts: Mutex::default() }
    }

    pub fn open(&self, user: &User) -> Result<(), Problem> {
        let mut counts = self.counts.lock();
        let count = counts.entry(user.clone()).or_default();
        if *count >= self.max_per_user {
            let detail = format!("you have {} streams open, which is the most for one user", self.max_per_user);
            return Err(Problem::too_many("too_many_streams", detail));
        }
        *count += 1;
        METRICS.streams.inc();
        Ok(())
    }

    pub fn close(&self, user: &User) {
        METRICS.streams.dec();
        let mut counts = self.counts.lock();
        match counts.get_mut(user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(user)),
        }
    }
}
