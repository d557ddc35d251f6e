//! The bus's own socket, for programs on this host. Each message is one line of JSON; `docs/events.md` has them all.

use std::{
    io,
    ops::ControlFlow,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::Semaphore,
};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use super::{Bus, Subscription};
use crate::{
    config::IpcAddress,
    model::{
        Event, MAX_DEPTH, RawEvent, Secret,
        big_integers::{self, Syntax},
        depth,
    },
    salt::{Glob, JobTag},
    tasks::{Tasks, retry},
};

const MAX_LINE: usize = 32 << 20;
const MAX_CONNECTIONS: usize = 1024;
const MAX_TAG: usize = 1024;
const SECRET_WITHIN: Duration = Duration::from_secs(5);

/// Where pushed events go.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    async fn accept(self: Arc<Self>, events: Vec<RawEvent>);

    /// Waits until all that was accepted is stored.
    async fn settle(&self) -> Result<(), String>;
}

#[derive(Debug)]
pub enum Message {
    Secret(Secret),
    Push(RawEvent),
    Subscribe(Vec<Glob>),
    Sync,
}

impl Message {
    pub fn parse(line: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Line {
            tag: Option<String>,
            data: Option<Value>,
            subscribe: Option<Vec<String>>,
            secret: Option<Secret>,
            #[serde(default)]
            sync: bool,
        }
        match serde_json::from_str(&big_integers::mark(line, Syntax::Json)).map_err(|error| error.to_string())? {
            Line { tag: Some(tag), data, subscribe: None, secret: None, sync: false } => {
                let mut event = RawEvent::new(big_integers::unmarked(&tag), data.unwrap_or_else(|| json!({})));
                if JobTag::parse(&event.tag).is_some() {
                    big_integers::keep_only_in("return", &mut event.data);
                }
                check(&event).map(|()| Self::Push(event))
            }
            Line { tag: None, data: None, subscribe, secret, sync } => match (subscribe, secret, sync) {
                (Some(tags), None, false) => Ok(Self::Subscribe(tags.iter().map(|tag| Glob::new(tag)).collect())),
                (None, Some(secret), false) => Ok(Self::Secret(secret)),
                (None, None, true) => Ok(Self::Sync),
                _ => Err(ONE_OF.into()),
            },
            _ => Err(ONE_OF.into()),
        }
    }
}

const ONE_OF: &str = "a line has exactly one of `tag` (with `data`), `subscribe`, `sync` and `secret`";

/// Checks an event from outside. A line break would end the tag early on Salt's bus.
pub fn check(event: &RawEvent) -> Result<(), String> {
    if event.tag.is_empty() || event.tag.len() > MAX_TAG || event.tag.contains(char::is_control) {
        Err(format!("tag: must be 1 to {MAX_TAG} bytes, with no control character"))
    } else if depth(&event.data) > MAX_DEPTH {
        Err(format!("data: nested more than {MAX_DEPTH} deep"))
    } else {
        Ok(())
    }
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Where the secret of a TCP socket is kept.
pub fn secret_file(data_dir: &Path) -> PathBuf {
    data_dir.join("ipc-secret")
}

pub async fn connect(address: &IpcAddress) -> io::Result<Box<dyn Socket>> {
    Ok(match address {
        IpcAddress::Unix(path) => Box::new(UnixStream::connect(path).await?),
        IpcAddress::Tcp(address) => Box::new(TcpStream::connect(address).await?),
    })
}

pub enum Listener {
    Unix(UnixListener, PathBuf),
    Tcp(TcpListener, Secret),
}

impl Listener {
    pub async fn unix(path: &Path) -> io::Result<Self> {
        let in_use = |why| Err(io::Error::new(io::ErrorKind::AddrInUse, why));
        match tokio::fs::symlink_metadata(path).await {
            Ok(found) if !found.file_type().is_socket() => return in_use("a file that is no socket is there"),
            Ok(_) if UnixStream::connect(path).await.is_ok() => return in_use("another program listens there"),
            Ok(_) => tokio::fs::remove_file(path).await?,
            Err(_) => {}
        }
        // Nobody can connect before `listen`, so the mode holds from the first moment.
        let socket = tokio::net::UnixSocket::new_stream()?;
        socket.bind(path)?;
        tokio::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).await?;
        Ok(Self::Unix(socket.listen(128)?, path.to_owned()))
    }

    async fn accept(&self) -> io::Result<(Box<dyn Socket>, Option<Secret>)> {
        Ok(match self {
            Self::Unix(listener, _) => (Box::new(listener.accept().await?.0), None),
            Self::Tcp(listener, secret) => {
                let (socket, _) = listener.accept().await?;
                socket.set_nodelay(true)?;
                (Box::new(socket), Some(secret.clone()))
            }
        })
    }

    pub async fn serve(self, bus: Bus, sink: Arc<dyn Sink>, tasks: Tasks) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (socket, secret) = retry("accept on the bus's socket", || self.accept()).await;
            let bus = bus.clone();
            let sink = sink.clone();
            tasks.spawn(async move {
                if let Err(error) = converse(socket, secret, bus, sink).await {
                    tracing::debug!(%error, "a connection to the bus's socket ended");
                }
                drop(place);
            });
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

async fn converse(socket: Box<dyn Socket>, secret: Option<Secret>, bus: Bus, sink: Arc<dyn Sink>) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(socket);
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(4096));
    if let Some(secret) = secret {
        let first = tokio::time::timeout(SECRET_WITHIN, lines.next()).await;
        let right = matches!(first, Ok(Some(Ok(line))) if matches!(Message::parse(&line), Ok(Message::Secret(given))
            if aws_lc_rs::constant_time::verify_slices_are_equal(given.expose().as_bytes(), secret.expose().as_bytes()).is_ok()));
        if !right {
            return writer.write_all(b"{\"error\":\"the first line must give the right secret\"}\n").await;
        }
    }
    *lines.decoder_mut() = LinesCodec::new_with_max_length(MAX_LINE);

    let mut lines = lines.ready_chunks(512);
    let mut conversation = Conversation { bus, sink, following: None, line_number: 0, out: Vec::new() };
    let mut open = true;
    while open {
        tokio::select! {
            chunk = lines.next() => open = match chunk {
                Some(chunk) => conversation.hear(chunk).await,
                None => false,
            },
            () = conversation.follow() => {}
        }
        writer.write_all(&std::mem::take(&mut conversation.out)).await?;
    }
    Ok(())
}

struct Conversation {
    bus: Bus,
    sink: Arc<dyn Sink>,
    following: Option<(Subscription, Vec<Glob>)>,
    line_number: u64,
    out: Vec<u8>,
}

impl Conversation {
    /// Tells whether the connection can go on.
    async fn hear(&mut self, chunk: Vec<Result<String, LinesCodecError>>) -> bool {
        let mut pushed = Vec::new();
        let mut readable = true;
        for line in chunk {
            self.line_number += 1;
            readable &= line.is_ok();
            let message = match &line {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => Message::parse(line.trim_start_matches('\u{feff}')),
                Err(LinesCodecError::MaxLineLengthExceeded) => Err(format!("a line may have {MAX_LINE} bytes")),
                Err(error) => Err(error.to_string()),
            };
            let outcome = match message {
                Ok(Message::Push(event)) => {
                    pushed.push(event);
                    continue;
                }
                Ok(Message::Secret(_)) => continue,
                Ok(Message::Subscribe(tags)) => {
                    let subscription = self.following.take().map_or_else(|| self.bus.subscribe(), |(kept, _)| kept);
                    self.following = Some((subscription, tags));
                    Ok(())
                }
                Ok(Message::Sync) => {
                    self.sink.clone().accept(std::mem::take(&mut pushed)).await;
                    self.sink.settle().await
                }
                Err(error) => Err(error),
            };
            let reply = outcome
                .map_or_else(|error| json!({"error": error, "line": self.line_number}), |()| json!({"ok": true}));
            self.out.extend(format!("{reply}\n").bytes());
        }
        self.sink.clone().accept(pushed).await;
        readable
    }

    async fn follow(&mut self) {
        let Some((subscription, tags)) = &mut self.following else { return std::future::pending().await };
        subscription.ready().await;
        let out = &mut self.out;
        subscription.read(|published| {
            let tag = &published.event.tag;
            if tags.is_empty() || tag == Event::GAP || tags.iter().any(|wanted| wanted.matches(tag)) {
                published.write_json(out);
                out.push(b'\n');
            }
            if out.len() < 64 << 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
}
