//! Checks of the network and the master.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc, time::Duration};

use serde_json::Value;

use super::report::Finding;
use crate::{
    engine::{
        Health, Link,
        salt::{MasterConfig, SaltEngine},
    },
    events::EventSender,
    http::Server,
    tasks::Tasks,
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn listen_address(address: SocketAddr, is_tls: bool, is_running: bool) -> Finding {
    let Err(error) = Server::bind(address, None) else { return Ok(format!("{address} is free")) };
    if error.kind() != ErrorKind::AddrInUse {
        return Err(format!("cannot listen on {address}: {error}; choose another address with --listen"));
    }
    // The certificate is not verified: it is for a name, not this address, and nothing secret is sent.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let url = format!("http{}://{address}/healthz", if is_tls { "s" } else { "" });
    let health = async { client.timeout(TIMEOUT).build()?.get(url).send().await?.json::<Value>().await };
    if is_running && health.await.is_ok_and(|health| health["status"] == "ok") {
        return Ok(format!("{address} is served by the running saltgate"));
    }
    Err(format!("{address} is in use: stop what listens there, such as salt-api, or choose another with --listen"))
}

/// Checks the master's request port and its event socket.
pub async fn master(config: Arc<MasterConfig>) -> (Finding, Finding) {
    let tasks = Tasks::default();
    let (sender, _events) = EventSender::new();
    let engine = SaltEngine::start(config, sender, &tasks);
    let mut link = engine.link();
    let heard = async { drop(tokio::time::timeout(TIMEOUT / 2, link.wait_for(|link| *link == Link::Up)).await) };
    let (pinged, ()) = tokio::join!(engine.ping(), heard);
    let events = match link.borrow().clone() {
        Link::Up => Ok("it can be read".into()),
        Link::Down(why) => Err(format!("{why}; start salt-master, and run saltgate on its host and as its user")),
    };
    tasks.stop(TIMEOUT).await;
    (pinged.map(|()| "it answers".into()).map_err(|error| format!("{error}; start salt-master")), events)
}

pub fn master_key(config: &MasterConfig) -> Finding {
    let path = config.key_file();
    std::fs::File::open(&path).map(|_| format!("{} can be read", path.display())).map_err(|error| {
        format!("cannot read {}: {error}; start salt-master, and run saltgate as its user", path.display())
    })
}
