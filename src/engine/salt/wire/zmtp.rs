//! What a REQ socket says in ZMTP 3.0 (https://rfc.zeromq.org/spec/23/), with the NULL mechanism that Salt uses.
//!
//! The `zeromq` crate (0.7) cannot serve here. Salt 3008 sends a heartbeat on `ret_port` every ten seconds, which the
//! crate takes for a fault of the connection: the request runs, and its reply is lost.

use bytes::{Buf, BytesMut};

use super::{Damaged, MAX_FRAME};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

pub const GREETING_SIZE: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// The peer has accepted the connection.
    Ready,
    /// A heartbeat, and the answer that it wants.
    Ping(Vec<u8>),
    /// The last frame of a message.
    Body(BytesMut),
    Other,
}

pub fn greeting() -> Vec<u8> {
    let mut greeting = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x00NULL".to_vec();
    greeting.resize(GREETING_SIZE, 0);
    greeting
}

pub fn is_greeting(bytes: &[u8; GREETING_SIZE]) -> bool {
    bytes[0] == 0xff && bytes[10] >= 3 && bytes[12..].starts_with(b"NULL\0")
}

pub fn ready() -> Vec<u8> {
    frame(COMMAND, b"\x05READY\x0bSocket-Type\0\0\0\x03REQ")
}

pub fn request(body: &[u8]) -> Vec<u8> {
    [frame(MORE, b""), frame(0, body)].concat()
}

fn frame(flags: u8, body: &[u8]) -> Vec<u8> {
    match u8::try_from(body.len()) {
        Ok(length) => [&[flags, length][..], body].concat(),
        Err(_) => [&[flags | LONG][..], &(body.len() as u64).to_be_bytes(), body].concat(),
    }
}

/// Takes one frame off `buffer`, if a whole one is there.
pub fn decode(buffer: &mut BytesMut) -> Result<Option<Frame>, Damaged> {
    let Some(&flags) = buffer.first() else { return Ok(None) };
    let start = if flags & LONG == 0 { 2 } else { 9 };
    let Some(mut length) = buffer.get(1..start) else { return Ok(None) };
    let length = usize::try_from(length.get_uint(start - 1)).ok().filter(|length| *length <= MAX_FRAME);
    let end = start + length.ok_or(Damaged::Malformed("a reply above the size limit"))?;
    if buffer.len() < end {
        return Ok(None);
    }
    let body = buffer.split_to(end).split_off(start);
    Ok(Some(match (flags & !LONG, &body[..]) {
        (0, _) => Frame::Body(body),
        (COMMAND, [5, b'R', b'E', b'A', b'D', b'Y', ..]) => Frame::Ready,
        (COMMAND, [4, b'P', b'I', b'N', b'G', _, _, context @ ..]) => {
            Frame::Ping(frame(COMMAND, &[b"\x04PONG", context].concat()))
        }
        _ => Frame::Other,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_messages_are_read_only_when_whole() {
        for body in [vec![7; 255], vec![7; 256]] {
            let mut buffer = BytesMut::new();
            let mut frames = Vec::new();
            for byte in request(&body) {
                buffer.extend_from_slice(&[byte]);
                frames.extend(decode(&mut buffer).unwrap());
            }
            assert_eq!(frames, [Frame::Other, Frame::Body(body[..].into())]);
        }
    }

    #[test]
    fn a_heartbeat_is_answered_with_its_context() {
        let mut buffer = BytesMut::from(&b"\x04\x09\x04PING\0\x0aab"[..]);
        assert_eq!(decode(&mut buffer), Ok(Some(Frame::Ping(b"\x04\x07\x04PONGab".to_vec()))));
    }
}
