//! A webhook's receiver on loopback.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::client::eventually;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub path: String,
    pub headers: HeaderMap,
    pub json: Value,
}

#[derive(Default)]
struct Shared {
    received: Vec<Delivery>,
    status: Option<StatusCode>,
}

/// It answers 200, and never on `/slow`. Each reply names `/moved` as its location.
pub struct Receiver {
    port: u16,
    shared: Arc<Mutex<Shared>>,
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    /// On a thread of its own, since a test blocks while it runs a command.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::<Mutex<Shared>>::default();
        let port = listener.local_addr().unwrap().port();
        let (stop, stopped) = oneshot::channel();
        let router = axum::Router::new().fallback(receive).with_state(shared.clone());
        listener.set_nonblocking(true).unwrap();
        let serve = async move {
            tokio::select! {
                _ = axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).into_future() => {}
                _ = stopped => {}
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        Self { port, shared, _stop: stop }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn answer_with(&self, status: u16) {
        self.shared.lock().status = StatusCode::from_u16(status).ok();
    }

    pub fn received(&self, path: &str) -> Vec<Delivery> {
        self.shared.lock().received.iter().filter(|delivery| delivery.path == path).cloned().collect()
    }

    pub async fn at_least(&self, count: usize, path: &str) -> Vec<Delivery> {
        eventually("the deliveries", || async { Some(self.received(path)).filter(|all| all.len() >= count) }).await
    }
}

async fn receive(
    State(shared): State<Arc<Mutex<Shared>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, [(&'static str, &'static str); 1], &'static str) {
    let delivery = Delivery { path: uri.path().into(), headers, json: serde_json::from_str(&body).unwrap_or_default() };
    let status = {
        let mut shared = shared.lock();
        shared.received.push(delivery);
        shared.status.unwrap_or(StatusCode::OK)
    };
    if uri.path() == "/slow" {
        std::future::pending::<()>().await;
    }
    (status, [("location", "/moved")], "ok")
}
