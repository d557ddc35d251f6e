//! Splits msgpack into tokens. The crates that build a tree recurse, and drop a `str` that is not UTF-8.

use rmp::Marker;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Damaged {
    #[error("the msgpack ends early")]
    Short,
    #[error("{0}")]
    Malformed(&'static str),
}

pub(super) enum Token<'a> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// A `str` or a `bin`: Salt writes text and bytes as either.
    Bytes(&'a [u8]),
    Extension(i8, &'a [u8]),
    List(usize),
    Map(usize),
}

/// A token's header, without the bytes that follow it.
enum Header {
    Whole(Token<'static>),
    Bytes(usize),
    Extension(i8, usize),
}

pub(super) struct Tokens<'a> {
    pub rest: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn read(&mut self) -> Result<Token<'a>, Damaged> {
        Ok(match self.header()? {
            Header::Whole(token) => token,
            Header::Bytes(length) => Token::Bytes(self.take(length)?),
            Header::Extension(kind, length) => Token::Extension(kind, self.take(length)?),
        })
    }

    pub fn skip_value(&mut self) -> Result<(), Damaged> {
        let length = Extent::default().measure(self.rest)?.ok_or(Damaged::Short)?;
        self.take(length).map(drop)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Damaged> {
        self.rest.split_off(..length).ok_or(Damaged::Short)
    }

    fn unsigned(&mut self, width: usize) -> Result<u64, Damaged> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| (number << 8) | u64::from(byte)))
    }

    fn length(&mut self, width: usize) -> Result<usize, Damaged> {
        self.unsigned(width).map(|length| length as usize)
    }

    fn extension(&mut self, length: usize) -> Result<Header, Damaged> {
        Ok(Header::Extension(self.unsigned(1)? as i8, length))
    }

    fn header(&mut self) -> Result<Header, Damaged> {
        Ok(Header::Whole(match Marker::from_u8(self.unsigned(1)? as u8) {
            Marker::Reserved => return Err(Damaged::Malformed("a byte that msgpack does not use")),
            Marker::Null => Token::Nil,
            Marker::False => Token::Bool(false),
            Marker::True => Token::Bool(true),
            Marker::FixPos(number) => Token::Unsigned(number.into()),
            Marker::FixNeg(number) => Token::Signed(number.into()),
            Marker::U8 => Token::Unsigned(self.unsigned(1)?),
            Marker::U16 => Token::Unsigned(self.unsigned(2)?),
            Marker::U32 => Token::Unsigned(self.unsigned(4)?),
            Marker::U64 => Token::Unsigned(self.unsigned(8)?),
            Marker::I8 => Token::Signed((self.unsigned(1)? as i8).into()),
            Marker::I16 => Token::Signed((self.unsigned(2)? as i16).into()),
            Marker::I32 => Token::Signed((self.unsigned(4)? as i32).into()),
            Marker::I64 => Token::Signed(self.unsigned(8)? as i64),
            Marker::F32 => Token::Float(f32::from_bits(self.unsigned(4)? as u32).into()),
            Marker::F64 => Token::Float(f64::from_bits(self.unsigned(8)?)),
            Marker::FixArray(length) => Token::List(length.into()),
            Marker::Array16 => Token::List(self.length(2)?),
            Marker::Array32 => Token::List(self.length(4)?),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map16 => Token::Map(self.length(2)?),
            Marker::Map32 => Token::Map(self.length(4)?),
            Marker::FixStr(length) => return Ok(Header::Bytes(length.into())),
            Marker::Str8 | Marker::Bin8 => return self.length(1).map(Header::Bytes),
            Marker::Str16 | Marker::Bin16 => return self.length(2).map(Header::Bytes),
            Marker::Str32 | Marker::Bin32 => return self.length(4).map(Header::Bytes),
            Marker::FixExt1 => return self.extension(1),
            Marker::FixExt2 => return self.extension(2),
            Marker::FixExt4 => return self.extension(4),
            Marker::FixExt8 => return self.extension(8),
            Marker::FixExt16 => return self.extension(16),
            Marker::Ext8 => return self.length(1).and_then(|length| self.extension(length)),
            Marker::Ext16 => return self.length(2).and_then(|length| self.extension(length)),
            Marker::Ext32 => return self.length(4).and_then(|length| self.extension(length)),
        }))
    }
}

/// Finds where a value ends in a stream, reading each byte once however the stream is cut up.
#[derive(Debug)]
pub struct Extent {
    end: usize,
    values_left: u64,
}

impl Default for Extent {
    fn default() -> Self {
        Self { end: 0, values_left: 1 }
    }
}

impl Extent {
    /// The length of the value that `bytes` begins with, as soon as that is known: all of it need not have come.
    pub fn measure(&mut self, bytes: &[u8]) -> Result<Option<usize>, Damaged> {
        while self.values_left > 0 {
            let mut tokens = Tokens { rest: bytes.get(self.end..).unwrap_or_default() };
            let (members, tail) = match tokens.header() {
                Ok(Header::Whole(Token::List(length))) => (length as u64, 0),
                Ok(Header::Whole(Token::Map(length))) => (length as u64 * 2, 0),
                Ok(Header::Whole(_)) => (0, 0),
                Ok(Header::Bytes(length) | Header::Extension(_, length)) => (0, length),
                Err(Damaged::Short) => return Ok(None),
                Err(malformed) => return Err(malformed),
            };
            self.end = (bytes.len() - tokens.rest.len()).saturating_add(tail);
            self.values_left = (self.values_left - 1).saturating_add(members);
        }
        Ok(Some(self.end))
    }
}
