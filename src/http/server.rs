//! Accepts connections, and drains them. `axum::serve` has no TLS and no limit on the time for a request's head.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tower::Service;

use super::{edge::Peer, tls::Tls};
use crate::tasks::Tasks;

/// For a TLS handshake, for a request's head, and for the wait between two requests.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
/// The most that a request's head may take, and that waits in memory for a client that does not read.
const BUFFER: usize = 64 << 10;
/// A client that takes nothing for this long is cut off.
const STALLED_AFTER: Duration = Duration::from_secs(120);
/// A request may be on its way over a connection that looks idle.
const IDLE_GRACE: Duration = Duration::from_millis(500);
/// Files that are left for the database, the master, the spool and commands.
const RESERVED_FILES: u64 = 512;

pub struct Server {
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
}

impl Server {
    pub fn bind(address: SocketAddr, tls: Option<Arc<Tls>>) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { listener: socket.listen(4096)?, tls })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    /// Accepts until `connections` stops. Each connection then finishes its request, and closes.
    pub async fn serve(self, router: Router, connections: Tasks) {
        let places = Arc::new(tokio::sync::Semaphore::new(most_connections()));
        loop {
            let next = async { (places.clone().acquire_owned().await, self.listener.accept().await) };
            // Those that the kernel has accepted already are served too.
            let (place, accepted) = tokio::select! {
                biased;
                next = tokio::task::unconstrained(next) => next,
                () = connections.stopping().cancelled() => return,
            };
            match accepted {
                Ok((socket, address)) => {
                    let (router, stop, tls) =
                        (router.clone(), connections.clone(), self.tls.as_ref().map(|tls| tls.acceptor()));
                    let _ = tune(&socket);
                    connections.spawn_draining(async move {
                        let peer = Peer { address, is_tls: tls.is_some() };
                        match tls {
                            None => converse(socket, peer, router, stop).await,
                            // Boxed, so that a plain connection does not pay for the size of this one.
                            Some(tls) => {
                                Box::pin(async {
                                    if let Ok(Ok(socket)) = timeout(HEAD_WITHIN, tls.accept(socket)).await {
                                        converse(Box::new(socket), peer, router, stop).await;
                                    }
                                })
                                .await;
                            }
                        }
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
            tokio::task::consume_budget().await;
        }
    }
}

/// Raises the limit on open files as far as it goes: each stream takes one.
fn most_connections() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(hard.unwrap_or(u64::MAX).min(1 << 16)).max(getrlimit(Resource::Nofile).current),
            maximum: hard,
        },
    );
    let files = getrlimit(Resource::Nofile).current.unwrap_or(1 << 16).min(1 << 20);
    files.saturating_sub(RESERVED_FILES).max(files / 2) as usize
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(STALLED_AFTER / 2))?;
    #[cfg(target_os = "linux")]
    SockRef::from(socket).set_tcp_user_timeout(Some(STALLED_AFTER))?;
    Ok(())
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
    router: Router,
    tasks: Tasks,
) {
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer);
        Box::pin(router.clone().call(request))
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_WITHIN)
            .max_buf_size(BUFFER)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades()
    );
    // A token of its own, so that thousands of connections do not all lock one as they are polled.
    let stopping = tasks.stopping().child_token();
    if stopping.run_until_cancelled(&mut connection).await.is_none()
        && timeout(IDLE_GRACE, &mut connection).await.is_err()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
