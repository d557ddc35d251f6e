//! Standard output and standard error. `println!` and `eprintln!` panic when nobody reads any more.

use std::{
    io::{self, ErrorKind, Write},
    sync::OnceLock,
};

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

/// Why output was lost, as on a full disk.
pub fn lost_output() -> Option<&'static io::Error> {
    FAILURE.get()
}

/// Writes to standard error. A failure is ignored, since there is nowhere left to report it.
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
