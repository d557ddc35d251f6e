//! How many calls each user has running.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    jobs::error::{JobError, Limit},
    model::User,
};

pub struct CallLimit {
    most: usize,
    running: Arc<Mutex<HashMap<User, usize>>>,
}

impl CallLimit {
    pub fn new(most: usize) -> Self {
        Self { most, running: Arc::default() }
    }

    /// The call counts until the permit is dropped.
    pub fn acquire(&self, user: &User) -> Result<impl Send + use<>, JobError> {
        let mut running = self.running.lock();
        let count = running.entry(user.clone()).or_default();
        if *count >= self.most {
            return Err(JobError::TooManyCalls(Limit::Running(self.most)));
        }
        *count += 1;
        Ok(scopeguard::guard((self.running.clone(), user.clone()), |(running, user)| {
            let mut running = running.lock();
            match running.get_mut(&user) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(running.remove(&user)),
            }
        }))
    }
}
