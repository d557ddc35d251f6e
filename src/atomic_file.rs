//! Replaces a file so that a crash leaves the old content or the new.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

/// Only its owner may read it. It blocks, and two calls for one file must not overlap.
pub fn write(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let draft = path.with_extension("new");
    let mut out = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    out.write_all(content)?;
    out.sync_data()?;
    std::fs::rename(draft, path)
}
