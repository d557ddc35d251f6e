mod fleet;
mod one_rollout;
mod several_rollouts;
mod strategies;
mod world;

use proptest::test_runner::{Config, RngSeed};

/// `PROPTEST_CASES` has a longer search go on from the same seed.
fn seeded(cases: u32) -> Config {
    let usual = Config::default();
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { usual.cases } else { cases };
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases, ..usual }
}
