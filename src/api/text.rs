//! Decodes the bytes of a request's body, or of a file that a command sends.

use encoding_rs::{Encoding, UTF_8};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TextError {
    #[error("the charset {0:?} is not known; send UTF-8")]
    UnknownCharset(String),
    #[error("not valid {0}; use UTF-8, or UTF-16 with a byte-order mark")]
    Malformed(&'static str),
}

/// A byte-order mark names the encoding, else `charset` does, else it is UTF-8. The mark is not part of the text.
pub fn decode(bytes: &[u8], charset: Option<&str>) -> Result<String, TextError> {
    let (encoding, mark_length) = match (Encoding::for_bom(bytes), charset) {
        (Some(marked), _) => marked,
        (None, Some(label)) => {
            let named = Encoding::for_label_no_replacement(label.as_bytes());
            (named.ok_or_else(|| TextError::UnknownCharset(label.to_owned()))?, 0)
        }
        (None, None) => (UTF_8, 0),
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_length..]);
    text.map(String::from).ok_or(TextError::Malformed(encoding.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_decides_before_the_charset() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter("\u{feff}café".encode_utf16().flat_map(unit));
        for bytes in ["\u{feff}café".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            for charset in [None, Some("iso-8859-1"), Some("utf-8-sig")] {
                assert_eq!(decode(&bytes, charset).as_deref(), Ok("café"));
            }
        }
    }

    #[test]
    fn without_a_mark_the_charset_is_believed_and_nothing_is_guessed() {
        assert_eq!(decode(b"caf\xe9", Some("ISO-8859-1")).as_deref(), Ok("café"));
        assert_eq!(decode("café".as_bytes(), Some("iso-8859-1")).as_deref(), Ok("cafÃ©"));
        assert_eq!(decode(b"caf\xe9", None), Err(TextError::Malformed("UTF-8")));
        assert_eq!(decode(b"\xff\xfea", None), Err(TextError::Malformed("UTF-16LE")));
        assert_eq!(decode(b"a", Some("ebcdic")), Err(TextError::UnknownCharset("ebcdic".into())));
    }
}
