use std::collections::VecDeque;

/// How far the walk over the graph has come, forwards to make resources and backwards to delete them.
#[derive(Clone, Default)]
pub struct Frontier {
    /// For each resource: the resources that wait for it, and how many it still waits for.
    pub followers: Vec<Vec<usize>>,
    pub blockers: Vec<usize>,
    pub ready_calls: VecDeque<usize>,
    pub ready_others: VecDeque<usize>,
    /// Resources that were deleted to be replaced. They are made again even after another has failed.
    pub half_replaced: VecDeque<usize>,
    /// Steps of the round before that still run. Only once they have ended is it known what a delete must cover.
    pub earlier_steps: usize,
}

impl Frontier {
    pub fn free_followers(&mut self, index: usize) -> Vec<usize> {
        let mut followers = std::mem::take(&mut self.followers[index]);
        followers.retain(|follower| {
            self.blockers[*follower] -= 1;
            self.blockers[*follower] == 0
        });
        followers
    }
}
