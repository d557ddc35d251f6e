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
fn killed_replicas_and_masters_make_no_fan_out_run_twice_or_on_the_wrong_master() {
    println!("{}", stdout_of(python().args(["-m", "faults.masters", BINARY, "--seed=1"])));
}

#[test]
fn killed_replicas_postgres_and_masters_make_no_rollout_run_twice_or_past_its_limits() {
    println!("{}", stdout_of(python().args(["-m", "faults.rollouts", BINARY, "--seed=1"])));
}

#[test]
fn killed_replicas_and_postgres_lose_no_delivery_and_make_no_due_time_run_twice() {
    println!("{}", stdout_of(python().args(["-m", "faults.routine", BINARY, "--seed=1"])));
}

#[test]
fn killed_replicas_and_postgres_make_no_update_run_a_step_twice_or_lose_a_delete() {
    println!("{}", stdout_of(python().args(["-m", "faults.stacks", BINARY, "--seed=1"])));
}

#[test]
fn killed_replicas_and_postgres_harm_no_return_during_ingest_conversion_or_retention() {
    println!("{}", stdout_of(python().args(["-m", "faults.history", BINARY, "--seed=1"])));
}

#[test]
fn schemathesis_finds_no_5xx_and_no_reply_outside_the_spec() {
    let short = ["--seed=1", "--max-examples=10", "--phases=examples,fuzzing"];
    println!("{}", stdout_of(python().args(["-m", "faults.spec", BINARY]).args(short)));
}
