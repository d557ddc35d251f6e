//! Accepts connections, and drains them. `axum::serve` has no TLS and no limit on the time for a request's head.

use std::{io, net::SocketAddr, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use futures_util::FutureExt;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockFilter, SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};
use tower::Service;

use super::{edge::Peer, tls::Tls};
use crate::tasks::{self, Tasks};

/// For a TLS handshake, for a request's head, and for the wait between two requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest request head, and the most output that is buffered for a client that does not read.
const BUFFER_SIZE: usize = 64 << 10;
/// A client that reads nothing for this long is cut off.
const STALLED_AFTER: Duration = Duration::from_secs(120);
/// How long a stop waits before it closes an idle connection, on which a request may be on its way.
const IDLE_GRACE: Duration = Duration::from_millis(500);
/// How long a stop waits for the TCP handshakes that have begun.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(20);
/// File descriptors that are kept free for the database, the master, the spool and commands.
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
        let permits = Arc::new(tokio::sync::Semaphore::new(max_connections()));
        let spawn = |socket: TcpStream, address, permit: Option<OwnedSemaphorePermit>| {
            let router = router.clone();
            let stop = connections.clone();
            let tls = self.tls.as_ref().map(|tls| tls.acceptor());
            let _ = set_socket_options(&socket);
            let connection = AssertUnwindSafe(async move {
                let peer = Peer { address, is_tls: tls.is_some() };
                match tls {
                    None => serve_connection(socket, peer, router, stop).await,
                    // Boxed, so that a plain connection does not pay for the size of this one.
                    Some(tls) => {
                        Box::pin(async {
                            if let Ok(Ok(socket)) = timeout(HEAD_TIMEOUT, tls.accept(socket)).await {
                                serve_connection(Box::new(socket), peer, router, stop).await;
                            }
                        })
                        .await;
                    }
                }
                drop(permit);
            });
            // A handler's panic ends one connection, and leaves the process healthy.
            connections.spawn_draining(connection.catch_unwind().map(drop));
        };
        let next = async || {
            let permit = permits.clone().acquire_owned().await.ok();
            (permit, tasks::retry("accept a connection", || self.listener.accept()).await)
        };
        while let Some((permit, (socket, address))) = connections.stopping().run_until_cancelled(next()).await {
            spawn(socket, address, permit);
        }
        last_connections(self.listener).await.into_iter().for_each(|(socket, address)| spawn(socket, address, None));
    }
}

/// Closes the listener, and gives the connections that the kernel had made for it. A plain close would reset them, and
/// their clients could not tell whether their requests had run.
async fn last_connections(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    // Classic BPF: load TCP's flags, and drop the packet if it has SYN. The client sends it again, and is then refused.
    let drop_syn = [(0x30, 0, 0, 13), (0x45, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, u32::MAX)];
    let _ =
        SockRef::from(&listener).attach_filter(&drop_syn.map(|(code, yes, no, k)| SockFilter::new(code, yes, no, k)));
    sleep(HANDSHAKE_GRACE).await;
    // Accept on the plain socket. tokio's goes by its last readiness event, and could miss a connection.
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    let register = |(socket, address): (std::net::TcpStream, SocketAddr)| {
        Some((socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket)).ok()?, address))
    };
    std::iter::from_fn(|| listener.accept().ok()).filter_map(register).collect()
}

/// Raises the limit on open files as far as it goes: each stream takes one.
fn max_connections() -> usize {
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

fn set_socket_options(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(STALLED_AFTER / 2))?;
    #[cfg(target_os = "linux")]
    SockRef::from(socket).set_tcp_user_timeout(Some(STALLED_AFTER))?;
    Ok(())
}

async fn serve_connection(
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
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(BUFFER_SIZE)
            .max_header_size(BUFFER_SIZE)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades()
    );
    // A token of its own, so that thousands of connections do not contend for the lock of one.
    let stopping = tasks.stopping().child_token();
    if stopping.run_until_cancelled(&mut connection).await.is_none()
        && timeout(IDLE_GRACE, &mut connection).await.is_err()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_connection_that_was_made_before_the_close_is_taken() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let clients = std::thread::spawn(move || {
            let paced = || (std::thread::sleep(Duration::from_millis(1)), std::net::TcpStream::connect(address).ok()).1;
            Vec::from_iter(std::iter::from_fn(paced).take(500))
        });
        let _first = listener.accept().await.unwrap();
        let taken = last_connections(listener).await;
        assert_eq!(clients.join().unwrap().len(), taken.len() + 1);
    }
}
