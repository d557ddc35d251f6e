//! The short forms of the suites in `faults/`.

use crate::harness::services::{python, stdout_of};

const BINARY: &str = env!("CARGO_BIN_EXE_saltgate");

#[test]
fn no_kind_of_fault_loses_a_job_or_runs_a_command_twice() {
    println!("{}", stdout_of(python().args(["-m", "faults", "--short", "--seed=1", "--binary", BINARY])));
}

#[test]
fn a_rolling_restart_behind_haproxy_loses_no_call_and_no_job_event() {
    println!("{}", stdout_of(python().args(["-m", "faults.rolling", BINARY])));
}

#[test]
fn schemathesis_finds_no_5xx_and_no_reply_outside_the_spec() {
    let short = ["--seed=1", "--max-examples=10", "--phases=examples,fuzzing"];
    println!("{}", stdout_of(python().args(["-m", "faults.spec", BINARY]).args(short)));
}
