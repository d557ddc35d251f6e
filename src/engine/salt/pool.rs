//! Sends requests to the master over connections that it keeps open. No request is ever sent twice.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{MasterConfig, connection::Connection, request::Request, request_limits::RequestLimits};
use crate::{engine::EngineError, metrics::METRICS, tasks::Tasks};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pool {
    config: Arc<MasterConfig>,
    limits: RequestLimits,
    /// Never more than the limits allow in flight at a time.
    idle: Mutex<Vec<Connection>>,
    tasks: Tasks,
}

impl Pool {
    pub fn new(config: Arc<MasterConfig>, tasks: Tasks) -> Arc<Self> {
        let slow_workers = config.workers_for("wheel").min(config.workers_for("runner"));
        let limits = RequestLimits::new(config.workers_for("publish"), slow_workers);
        Arc::new(Self { config, limits, idle: Mutex::default(), tasks })
    }

    pub async fn ask(self: &Arc<Self>, request: Request) -> Result<Value, EngineError> {
        let permit = self.limits.acquire(request.command.kind()).await?;
        if self.tasks.stopping().is_cancelled() {
            return Err(EngineError::Unavailable("saltgate is stopping".into()));
        }
        let pool = self.clone();
        let (sender, reply) = oneshot::channel();
        // The master's worker stays busy when a caller hangs up, so the permit must outlive the caller.
        self.tasks.spawn(async move {
            let _ = sender.send(pool.exchange(request).await);
            drop(permit);
        });
        reply.await.unwrap_or_else(|_| Err(EngineError::Unanswered("saltgate is stopping".into())))
    }

    async fn exchange(&self, Request { command, mut load, wants_key }: Request) -> Result<Value, EngineError> {
        let (host, port) = &self.config.request_address;
        let not_sent = |error| EngineError::Unavailable(format!("{host}:{port}: {error}"));
        let mut connection = within(CONNECT_TIMEOUT, self.connection()).await.map_err(not_sent)?;
        if wants_key {
            let key = connection.master_key(&self.config).await.map_err(|error| {
                EngineError::Unavailable(format!("cannot read its key {}: {error}", self.config.key_file().display()))
            })?;
            load["key"] = key.expose().into();
        }
        let start = Instant::now();
        within(command.patience(), connection.send(load)).await.map_err(not_sent)?;
        let reply = within(command.patience(), connection.receive()).await;
        let reply = reply.map_err(|error| command.unanswered(format!("{host}:{port}: {error}")))?;
        let labels = [("cmd", command.name().to_owned())];
        METRICS.master_seconds.get_or_create(&labels).observe(start.elapsed().as_secs_f64());
        // After a refusal the key is read again with a new connection, in case its file has been corrected.
        if !(wants_key && reply.get("error").is_some()) {
            self.idle.lock().push(connection);
        }
        Ok(reply)
    }

    async fn connection(&self) -> io::Result<Connection> {
        let kept = std::iter::from_fn(|| self.idle.lock().pop()).find(Connection::is_usable);
        match kept {
            Some(connection) => Ok(connection),
            None => Connection::open(&self.config).await,
        }
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(timed_out)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    use super::{
        super::{request::Command, wire::msgpack},
        *,
    };

    /// A pool, and the port of a master that fails at the moments that a test chooses.
    async fn pool() -> (Arc<Pool>, TcpListener) {
        let master = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = json!({"transport": "tcp", "ret_port": master.local_addr().unwrap().port()});
        let config = MasterConfig::new(settings.as_object().unwrap().clone()).unwrap();
        (Pool::new(Arc::new(config), Tasks::default()), master)
    }

    fn runner() -> Request {
        Request { command: Command::Runner, load: json!({}), wants_key: false }
    }

    async fn take_request(master: &TcpListener) -> TcpStream {
        let (mut stream, _) = master.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream
    }

    #[tokio::test]
    async fn a_request_that_left_is_unanswered_and_not_sent_again() {
        let (pool, master) = pool().await;
        let (reply, ()) = tokio::join!(pool.ask(runner()), async { drop(take_request(&master).await) });
        assert!(matches!(reply, Err(EngineError::Unanswered(_))), "{reply:?}");
        assert!(master.into_std().unwrap().accept().is_err());
    }

    #[tokio::test]
    async fn a_master_that_went_away_between_two_requests_is_unavailable() {
        let (pool, master) = pool().await;
        let (reply, ()) = tokio::join!(pool.ask(runner()), async move {
            take_request(&master).await.write_all(&msgpack::encode(&json!({"head": {}, "body": 7}))).await.unwrap();
        });
        assert_eq!(reply.unwrap(), 7);
        assert!(matches!(pool.ask(runner()).await, Err(EngineError::Unavailable(_))));
    }
}
