//! A site's visitors. They are threads, so that they go on while the test blocks on Salt.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;

use crate::harness::client::PATIENCE;

const VISITORS: usize = 3;

/// The body of a 200, or else what went wrong. It never tries again.
pub fn get(port: u16, path: &str) -> Result<String, String> {
    let exchange = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    let reply = exchange().map_err(|error| error.to_string())?;
    match reply.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") && !body.is_empty() => Ok(body.to_owned()),
        _ => Err(format!("the reply began {:?}", reply.lines().next())),
    }
}

#[derive(Default)]
struct Tally {
    answers: BTreeSet<String>,
    failures: Vec<String>,
    is_over: bool,
}

/// Requests without a pause, until it is stopped or dropped.
pub struct Traffic {
    tally: Arc<Mutex<Tally>>,
    visitors: Vec<JoinHandle<()>>,
}

impl Traffic {
    pub fn start(port: u16) -> Self {
        let tally = Arc::<Mutex<Tally>>::default();
        let visitor = |_| {
            let tally = tally.clone();
            thread::spawn(move || {
                while !tally.lock().is_over {
                    match get(port, "/") {
                        Ok(answer) => _ = tally.lock().answers.insert(answer),
                        Err(why) => tally.lock().failures.push(why),
                    }
                }
            })
        };
        Self { visitors: (0..VISITORS).map(visitor).collect(), tally }
    }

    /// The different answers so far. Panics if a request has failed.
    #[track_caller]
    pub fn answers(&self) -> Vec<String> {
        let Tally { answers, failures, .. } = &*self.tally.lock();
        assert!(failures.is_empty(), "{} requests failed, the first so: {}", failures.len(), failures[0]);
        answers.iter().cloned().collect()
    }

    /// Waits for the requests that are under way.
    pub fn stop(&mut self) {
        self.tally.lock().is_over = true;
        self.visitors.drain(..).for_each(|visitor| visitor.join().unwrap());
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.tally.lock().is_over = true;
    }
}
