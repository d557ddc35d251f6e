//! One connection to the master's `ret_port`, in either transport. It carries one request at a time.

use std::io;

use bytes::BytesMut;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    config::{MasterConfig, Transport},
    wire::{Extent, MAX_FRAME, msgpack, zmtp},
};
use crate::model::Secret;

const READ_SIZE: usize = 8 << 10;

pub struct Connection {
    stream: TcpStream,
    transport: Transport,
    key: Option<Secret>,
}

impl Connection {
    pub async fn open(config: &MasterConfig) -> io::Result<Self> {
        let (host, port) = &config.request_address;
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let mut connection = Self { stream, transport: config.transport, key: None };
        if config.transport == Transport::Zeromq {
            connection.handshake().await?;
        }
        Ok(connection)
    }

    /// Whether the master has kept it open since the last reply.
    pub fn is_usable(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The key of the master at the other end. A master writes its key before it listens, and its connections end
    /// with it, so a key that is kept with the connection is never one from before a restart.
    pub async fn master_key(&mut self, config: &MasterConfig) -> io::Result<&Secret> {
        let key = match self.key.take() {
            Some(key) => key,
            None => tokio::fs::read_to_string(config.key_file()).await?.into(),
        };
        Ok(self.key.insert(key))
    }

    /// If this fails, the master has not received the whole request, so nothing has run.
    pub async fn send(&mut self, load: Value) -> io::Result<()> {
        let mut request = json!({"enc": "clear", "version": 3});
        request["load"] = load;
        let bytes = match self.transport {
            Transport::Zeromq => zmtp::request(&msgpack::encode(&request)),
            Transport::Tcp => msgpack::encode(&json!({"head": {"mid": 1}, "body": request})),
        };
        self.stream.write_all(&bytes).await
    }

    pub async fn receive(&mut self) -> io::Result<Value> {
        let mut buffer = BytesMut::new();
        match self.transport {
            Transport::Zeromq => loop {
                if let zmtp::Frame::Body(body) = self.next_frame(&mut buffer).await? {
                    return msgpack::decode(&body).map_err(io::Error::other);
                }
            },
            Transport::Tcp => {
                let mut extent = Extent::default();
                while extent.measure(&buffer).map_err(io::Error::other)?.is_none_or(|end| end > buffer.len()) {
                    self.fill(&mut buffer).await?;
                }
                let mut frame = msgpack::decode(&buffer).map_err(io::Error::other)?;
                frame.get_mut("body").map(Value::take).ok_or_else(|| io::Error::other("a reply without a body"))
            }
        }
    }

    async fn handshake(&mut self) -> io::Result<()> {
        self.stream.write_all(&zmtp::greeting()).await?;
        let mut greeting = [0; zmtp::GREETING_SIZE];
        self.stream.read_exact(&mut greeting).await?;
        if zmtp::is_greeting(&greeting) {
            self.stream.write_all(&zmtp::ready()).await?;
            if self.next_frame(&mut BytesMut::new()).await? == zmtp::Frame::Ready {
                return Ok(());
            }
        }
        Err(io::Error::other("what listens there is no Salt master with the zeromq transport"))
    }

    async fn next_frame(&mut self, buffer: &mut BytesMut) -> io::Result<zmtp::Frame> {
        loop {
            match zmtp::decode(buffer).map_err(io::Error::other)? {
                Some(zmtp::Frame::Ping(pong)) => self.stream.write_all(&pong).await?,
                Some(frame) => return Ok(frame),
                None => self.fill(buffer).await?,
            }
        }
    }

    async fn fill(&mut self, buffer: &mut BytesMut) -> io::Result<()> {
        if buffer.len() > MAX_FRAME {
            return Err(io::Error::other("a reply above the size limit"));
        }
        buffer.reserve(READ_SIZE);
        match self.stream.read_buf(buffer).await? {
            0 => Err(io::Error::other("the master closed the connection")),
            _ => Ok(()),
        }
    }
}
