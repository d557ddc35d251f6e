//! What every integration test stands on: the real binary, real services and an HTTP client.
//!
//! ```ignore
//! let gateway = Gateway::builder().embedded(2).start().await;
//! let admin = gateway.admin().await;
//! let mut events = admin.events("/v1/events?tag=salt/job/*").await;
//! let job = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
//! events.next_tagged(&format!("salt/job/{}/new", job["jid"].as_str().unwrap())).await;
//! ```

pub mod client;
pub mod gateway;
pub mod process;
pub mod receiver;
pub mod services;

pub use client::{Client, Events, Reply, eventually};
pub use gateway::Gateway;
pub use process::Process;
pub use receiver::Receiver;
pub use services::{Etcd, Postgres, Salt, free_port};
