//! The systemd unit's restrictions, made with namespaces.

use crate::harness::services::{python, stdout_of};

#[test]
fn the_systemd_unit_leaves_saltgate_all_that_it_needs_beside_a_master() {
    println!("{}", stdout_of(python().args(["-m", "faults.unit", env!("CARGO_BIN_EXE_saltgate")])));
}
