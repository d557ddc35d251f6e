//! The frames on the master's event sockets: `{head, body}`, where the body is a tag, an empty line and the data.

use bytes::{Buf, BytesMut};
use rmp::{Marker, encode::ByteBuf};

use super::{
    MAX_FRAME, msgpack,
    token::{Damaged, Extent, Token, Tokens},
};
use crate::model::RawEvent;

const TAG_END: &[u8] = b"\n\n";
const LENGTH_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// A big-endian length comes before each frame.
    Prefixed,
    Bare,
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Event(RawEvent),
    /// One event is lost, and the stream goes on.
    Skipped(Damaged),
}

/// Cuts a stream into events, in either framing.
#[derive(Debug, Default)]
pub struct Decoder {
    extent: Extent,
    /// What is still to come of a frame that is too large.
    discard: usize,
}

impl Decoder {
    /// Takes one frame off `buffer`, if a whole one is there. After an error the next frame cannot be found: a search
    /// for it could land in a minion's data, and take that for an event.
    pub fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, Damaged> {
        let discarded = self.discard.min(buffer.len());
        buffer.advance(discarded);
        self.discard -= discarded;

        let Some((start, end)) = self.bounds(buffer)? else { return Ok(None) };
        let frame = if end > MAX_FRAME {
            self.discard = end;
            Frame::Skipped(Damaged::Malformed("an event above the size limit"))
        } else {
            let Some(bytes) = buffer.get(start..end) else { return Ok(None) };
            let frame = read_frame(bytes).map_or_else(Frame::Skipped, Frame::Event);
            buffer.advance(end);
            frame
        };
        self.extent = Extent::default();
        Ok(Some(frame))
    }

    /// No length below 2 GiB begins with the marker of a map, so the first byte tells the framing.
    fn bounds(&mut self, bytes: &[u8]) -> Result<Option<(usize, usize)>, Damaged> {
        match bytes.first().map(|&first| Marker::from_u8(first)) {
            None => Ok(None),
            Some(Marker::FixPos(_)) => {
                Ok(bytes.first_chunk().map(|&length| (LENGTH_SIZE, LENGTH_SIZE + u32::from_be_bytes(length) as usize)))
            }
            Some(Marker::FixMap(_)) => match self.extent.measure(bytes)? {
                None if bytes.len() > MAX_FRAME => Err(Damaged::Malformed("a frame that does not end")),
                length => Ok(length.map(|length| (0, length))),
            },
            Some(_) => Err(Damaged::Malformed("bytes that begin no frame")),
        }
    }
}

fn read_frame(frame: &[u8]) -> Result<RawEvent, Damaged> {
    let body = body_of(frame)?;
    let tag_length = body.windows(TAG_END.len()).position(|window| window == TAG_END);
    let (tag, rest) = body.split_at(tag_length.ok_or(Damaged::Malformed("an event without a tag"))?);
    Ok(RawEvent::new(String::from_utf8_lossy(tag), msgpack::decode(&rest[TAG_END.len()..])?))
}

fn body_of(frame: &[u8]) -> Result<&[u8], Damaged> {
    let mut tokens = Tokens { rest: frame };
    if let Token::Map(fields) = tokens.read()? {
        for _ in 0..fields {
            if !matches!(tokens.read()?, Token::Bytes(b"body")) {
                tokens.skip_value()?;
            } else if let Token::Bytes(body) = tokens.read()? {
                return Ok(body);
            }
        }
    }
    Err(Damaged::Malformed("a frame without a body"))
}

/// Whether a reader would take the tag to end where it does.
pub fn can_frame(tag: &str) -> bool {
    !tag.is_empty() && !tag.ends_with('\n') && !tag.contains("\n\n")
}

pub fn encode(event: &RawEvent, framing: Framing) -> Vec<u8> {
    let body = [event.tag.as_bytes(), TAG_END, &msgpack::encode(&event.data)].concat();
    let mut frame = ByteBuf::from_vec(b"\x82\xa4head\x80\xa4body".to_vec());
    // Writing to memory cannot fail.
    let _ = rmp::encode::write_bin(&mut frame, &body);
    match framing {
        Framing::Bare => frame.into_vec(),
        Framing::Prefixed => [&(frame.as_slice().len() as u32).to_be_bytes()[..], frame.as_slice()].concat(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(number: usize) -> RawEvent {
        RawEvent::new(format!("some/tag/{number}"), json!({"text": "\n\n".repeat(number * 40)}))
    }

    fn read_all<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Frame>, Damaged> {
        let mut decoder = Decoder::default();
        let mut buffer = BytesMut::new();
        let mut frames = Vec::new();
        for piece in pieces {
            buffer.extend_from_slice(piece);
            while let Some(frame) = decoder.decode(&mut buffer)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    fn mixed_stream() -> Vec<u8> {
        (0..8).flat_map(|number| encode(&event(number), [Framing::Bare, Framing::Prefixed][number % 2])).collect()
    }

    #[test]
    fn both_framings_are_read_wherever_the_stream_is_cut() {
        let expected: Vec<_> = (0..8).map(event).map(Frame::Event).collect();
        for size in [1, 2, 3, 7, 100, 10_000] {
            assert_eq!(read_all(mixed_stream().chunks(size)).unwrap(), expected);
        }
    }

    #[test]
    fn a_damaged_frame_costs_one_event() {
        for framing in [Framing::Bare, Framing::Prefixed] {
            let mut damaged = encode(&event(0), framing);
            *damaged.last_mut().unwrap() = 0xc1;
            let frames = read_all([&damaged[..], &encode(&event(1), framing)].into_iter()).unwrap();
            assert!(matches!(&frames[..], [Frame::Skipped(_), Frame::Event(next)] if *next == event(1)));
        }
    }

    #[test]
    fn a_frame_above_the_limit_is_passed_over() {
        let length = (MAX_FRAME as u32).to_be_bytes();
        let filler = vec![0x82; 1 << 20];
        for header in [length.to_vec(), [&b"\x82\xa4head\x80\xa4body\xc6"[..], &length].concat()] {
            let next = encode(&event(1), Framing::Bare);
            let body = std::iter::repeat_n(&filler[..], MAX_FRAME / filler.len());
            let frames = read_all([&header[..]].into_iter().chain(body).chain([&next[..]])).unwrap();
            assert!(matches!(&frames[..], [Frame::Skipped(_), Frame::Event(next)] if *next == event(1)));
        }
    }

    #[test]
    fn a_corrupted_stream_reads_the_same_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2_000 {
            let mut stream = mixed_stream();
            for _ in 0..3 {
                let at = random.usize(..300);
                stream[at] = random.u8(..);
            }
            assert_eq!(read_all(stream.chunks(random.usize(1..50))), read_all([&stream[..]].into_iter()));
        }
    }
}
