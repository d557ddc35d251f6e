//! saltgate as its users meet it: the real program, with real Salt masters, databases and clients.

mod access;
mod calls;
mod client;
mod compat;
mod console;
mod edge;
mod engines;
mod events;
mod faults;
mod harness;
mod history;
mod import;
mod packaging;
mod replicas;
mod salt_engine;
mod stacks;
mod tokens;
