//! Standard output and standard error. `println!` and `eprintln!` panic when nobody reads any more.

use std::{
    io::{self, ErrorKind, Write},
    sync::OnceLock,
};

use super::Failure;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Writes to standard output, and tells whether more is wanted.
pub fn write(bytes: &[u8]) -> bool {
    match io::stdout().write_all(bytes) {
        Ok(()) => true,
        // A reader that has had enough, such as `head`, is no failure.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => false,
        Err(error) => {
            FAILURE.get_or_init(|| error);
            false
        }
    }
}

/// Fails if output was lost, as on a full disk.
pub fn check() -> Result<(), Failure> {
    FAILURE.get().map_or(Ok(()), |error| Err(Failure::new(format!("cannot write the output: {error}"))))
}

/// Writes to standard error, where a failure could be told to nobody.
pub fn write_note(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A line on standard output.
macro_rules! output {
    ($($format:tt)*) => {{
        $crate::cli::stdio::write((format!($($format)*) + "\n").as_bytes());
    }};
}

/// A line on standard error.
macro_rules! note {
    ($($format:tt)*) => {
        $crate::cli::stdio::write_note(&(format!($($format)*) + "\n"))
    };
}
