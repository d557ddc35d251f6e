//! The master's event bus: reads its pub socket, and writes to its pull socket.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use backon::Retryable;
use bytes::BytesMut;
use futures_util::FutureExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    sync::{Mutex, watch},
};
use tokio_util::either::Either;

use super::{
    MasterConfig,
    config::Endpoint,
    pool::within,
    wire::event::{self, Decoder, Frame, Framing},
};
use crate::{
    engine::{EngineError, Link},
    events::EventSender,
    model::{RawEvent, Timestamp},
    tasks::backoff,
};

/// It is short, since the events that the master fires meanwhile are lost.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_SIZE: usize = 64 << 10;
const PROBE_TAG: &str = "saltgate/probe/framing";

type Socket = Either<UnixStream, TcpStream>;

pub struct MasterBus {
    config: Arc<MasterConfig>,
    link: watch::Sender<Link>,
    /// The pull socket's framing, which need not be the pub socket's: that of the probe that came back.
    framing: watch::Sender<Option<Framing>>,
    /// Tells this process's probes from what anyone else fires under their tag.
    nonce: u64,
    pull: Mutex<Option<Socket>>,
}

impl MasterBus {
    pub fn new(config: Arc<MasterConfig>) -> Self {
        Self {
            config,
            link: watch::Sender::new(Link::untried()),
            framing: watch::Sender::new(None),
            nonce: fastrand::u64(..),
            pull: Mutex::default(),
        }
    }

    pub fn link(&self) -> watch::Receiver<Link> {
        self.link.subscribe()
    }

    /// Waits a moment for the pub socket, which is not connected in saltgate's first instant.
    pub async fn listening(&self) -> Result<(), EngineError> {
        let mut link = self.link();
        let _ = tokio::time::timeout(RECONNECT_PAUSE * 3, link.wait_for(|link| *link == Link::Up)).await.map(drop);
        match &*self.link.borrow() {
            Link::Up => Ok(()),
            Link::Down(cause) => Err(EngineError::Unavailable(cause.clone())),
        }
    }

    /// Passes on each event that `is_public` lets through, for ever. While the channel is full, the master buffers.
    pub async fn follow(&self, sender: &EventSender, is_public: impl Fn(&RawEvent) -> bool, on_close: impl Fn()) {
        let read = || self.read_until_closed(sender, &is_public);
        let note_closed = |error: &io::Error, _pause| {
            let cause = format!("{}: {error}", self.config.event_pub);
            self.framing.send_replace(None);
            on_close();
            let down = Link::Down(cause.clone());
            if *self.link.borrow() != down {
                tracing::warn!(cause, "the master's events are not arriving");
                self.link.send_replace(down);
            }
        };
        let _ = read.retry(backoff().with_max_delay(RECONNECT_PAUSE)).notify(note_closed).await;
    }

    async fn read_until_closed(
        &self,
        sender: &EventSender,
        is_public: impl Fn(&RawEvent) -> bool,
    ) -> io::Result<Infallible> {
        let mut socket = connect(&self.config.event_pub).await?;
        tracing::info!(socket = %self.config.event_pub, "following the master's events");
        self.link.send_replace(Link::Up);
        let mut decoder = Decoder::default();
        let mut buffer = BytesMut::new();
        loop {
            let mut unread = buffer.len();
            while let Some(frame) = decoder.decode(&mut buffer).map_err(io::Error::other)? {
                let bytes = std::mem::replace(&mut unread, buffer.len()) - buffer.len();
                match frame {
                    Frame::Event(event) if event.tag == PROBE_TAG => self.note_probe(&event),
                    Frame::Event(event) if is_public(&event) => _ = sender.send_sized(event, bytes).await,
                    Frame::Event(_) => {}
                    Frame::Skipped(cause) => tracing::warn!(%cause, "skipped an event of the master's"),
                }
            }
            if buffer.is_empty() && buffer.try_reclaim(READ_SIZE * 16) {
                // One huge event must not hold its memory for ever.
                buffer = BytesMut::new();
            }
            buffer.reserve(READ_SIZE);
            if socket.read_buf(&mut buffer).await? == 0 {
                return Err(io::Error::other("the master closed the socket"));
            }
        }
    }

    pub async fn fire(&self, event: &RawEvent) -> Result<(), EngineError> {
        if !event::can_frame(&event.tag) {
            return Err(EngineError::BadCall(
                "tag: it cannot be empty, end in a line break or hold two in a row".into(),
            ));
        }
        if !event.data.is_object() {
            return Err(EngineError::BadCall("data: Salt's events hold a map".into()));
        }
        self.listening().await?;
        let written = within(SOCKET_TIMEOUT, self.write(event)).await;
        written.map_err(|error| EngineError::Unavailable(format!("{}: {error}", self.config.event_pull)))
    }

    async fn write(&self, event: &RawEvent) -> io::Result<()> {
        let mut kept = self.pull.lock().await;
        let frame = event::encode(event, self.pull_framing().await?);
        // The socket is put back only after a whole frame, so that none follows half of another.
        let open = kept.take().and_then(|mut socket| socket.read_u8().now_or_never().is_none().then_some(socket));
        let mut socket = match open {
            Some(socket) => socket,
            None => connect(&self.config.event_pull).await?,
        };
        socket.write_all(&frame).await?;
        *kept = Some(socket);
        Ok(())
    }

    /// The pull socket never answers, so the only sign that it understood a frame is the event on the pub socket.
    async fn pull_framing(&self) -> io::Result<Framing> {
        let mut known = self.framing.subscribe();
        for framing in [Framing::Prefixed, Framing::Bare] {
            if known.borrow_and_update().is_some() {
                break;
            }
            let data = json!({"nonce": self.nonce, "prefixed": framing == Framing::Prefixed});
            let probe = RawEvent::new(PROBE_TAG, data).stamped(Timestamp::now());
            let mut socket = connect(&self.config.event_pull).await?;
            socket.write_all(&event::encode(&probe, framing)).await?;
            let _ = tokio::time::timeout(PROBE_TIMEOUT, known.changed()).await;
        }
        (*self.framing.borrow()).ok_or_else(|| io::Error::other("what is written there does not reach the bus"))
    }

    fn note_probe(&self, probe: &RawEvent) {
        if probe.data["nonce"] == self.nonce {
            let framing = if probe.data["prefixed"] == true { Framing::Prefixed } else { Framing::Bare };
            self.framing.send_replace(Some(framing));
        }
    }
}

/// Salt 3006 reports each wheel call a second time, under another jid and no user.
pub fn is_inner_wheel_job(event: &RawEvent) -> bool {
    event.tag.starts_with("salt/wheel/") && event.data["user"] == "UNKNOWN"
}

async fn connect(endpoint: &Endpoint) -> io::Result<Socket> {
    let connecting = async {
        match *endpoint {
            Endpoint::Unix(ref path) => UnixStream::connect(path).await.map(Either::Left),
            Endpoint::Loopback { port, ipv6 } => {
                // With `ipv6`, Salt 3008 listens on ::1, and 3006 still on 127.0.0.1.
                let stream = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
                    Err(_) if ipv6 => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await?,
                    other => other?,
                };
                stream.set_nodelay(true)?;
                Ok(Either::Right(stream))
            }
        }
    };
    within(SOCKET_TIMEOUT, connecting).await
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    /// The bus of a Salt from before frames had lengths, which passes on what begins as a frame.
    async fn bare_bus(publisher: UnixListener, puller: UnixListener) {
        let (mut subscriber, _) = publisher.accept().await.unwrap();
        loop {
            let (mut pusher, _) = puller.accept().await.unwrap();
            if pusher.read_u8().await.unwrap() == 0x82 {
                subscriber.write_u8(0x82).await.unwrap();
                tokio::io::copy(&mut pusher, &mut subscriber).await.unwrap();
            }
        }
    }

    #[tokio::test]
    async fn an_event_is_fired_in_the_framing_that_the_master_understands() {
        let dir = tempfile::tempdir().unwrap();
        let settings = json!({"root_dir": dir.path(), "sock_dir": "/"}).as_object().unwrap().clone();
        let bus = MasterBus::new(Arc::new(MasterConfig::new(settings).unwrap()));
        let listen = |end: &str| UnixListener::bind(dir.path().join(format!("master_event_{end}.ipc"))).unwrap();
        let master = bare_bus(listen("pub"), listen("pull"));
        let (sender, mut events) = EventSender::new();
        let event = RawEvent::new("my/tag", json!({"a": 1}));
        let fired = async {
            bus.link().wait_for(|link| *link == Link::Up).await.unwrap();
            let forged = RawEvent::new("salt/auth\n\nx", json!({}));
            assert!(matches!(bus.fire(&forged).await, Err(EngineError::BadCall(_))));
            bus.fire(&event).await.unwrap();
            events.recv().await
        };
        tokio::select! {
            received = fired => assert_eq!(received, Some(event.clone())),
            _ = async { tokio::join!(master, bus.follow(&sender, |_| true, || ())) } => unreachable!(),
        }
    }
}
