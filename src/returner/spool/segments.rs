//! The spool's files. Every function here blocks.
//!
//! A segment is a line that names the format, and then a line for each record: the CRC-32 of its JSON in eight hex
//! digits, a space, and the JSON. Damage to one line therefore costs no other.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    model::MasterName,
    returner::{Record, upgrade},
};

const HEADER: &[u8] = b"saltgate spool 2\n";
const EARLIER_HEADER: &[u8] = b"saltgate spool 1\n";
const ANY_HEADER: &[u8] = b"saltgate spool ";
const EXTENSION: &str = "spool";
/// Lines that were damaged, or that the store will never take.
const SET_ASIDE: &str = "set-aside.log";
/// Space is given back a segment at a time, and a restart replays no more than one of them twice.
const SEGMENT_BYTES: u64 = 4 << 20;
const REPLAY_RECORDS: usize = 2_000;

pub struct Segments {
    dir: PathBuf,
    max_bytes: u64,
    /// Each segment's number and size, oldest first.
    sizes: VecDeque<(u64, u64)>,
    /// The newest segment, while it may grow.
    open: Option<File>,
    /// Keeps a second process out of the folder, and syncs its entries.
    folder: File,
}

impl Segments {
    pub fn open(dir: PathBuf, max_bytes: u64, unnamed: &MasterName) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        File::open(dir.join(".."))?.sync_all()?;
        let folder = File::open(&dir)?;
        folder.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other(format!("another saltgate uses {}", dir.display())),
            fs::TryLockError::Error(error) => error,
        })?;
        let mut sizes = Vec::new();
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            let stem = path.file_stem().filter(|_| path.extension().is_some_and(|found| found == EXTENSION));
            if let Some(number) = stem.and_then(|stem| stem.to_str()?.parse::<u64>().ok()) {
                upgrade_segment(&path, unnamed)?;
                Reader::open(&path)?;
                sizes.push((number, path.metadata()?.len()));
            }
        }
        folder.sync_all()?;
        sizes.sort_unstable();
        Ok(Self { dir, max_bytes, sizes: sizes.into(), open: None, folder })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number}.{EXTENSION}"))
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().map(|(_, size)| size).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    /// The lines are on disk when this returns.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.bytes() + (HEADER.len() + lines.len()) as u64 > self.max_bytes {
            return Err(io::Error::other(format!("it has reached --spool-size, {} bytes", self.max_bytes)));
        }
        match (self.open.take(), self.sizes.back_mut()) {
            (Some(mut file), Some((_, size))) if *size < SEGMENT_BYTES => {
                if let Err(error) = file.write_all(lines).and_then(|()| file.sync_data()) {
                    // If this fails too, the segment ends in a torn line, which a reader passes over.
                    let _ = file.set_len(*size);
                    return Err(error);
                }
                *size += lines.len() as u64;
                self.open = Some(file);
                Ok(())
            }
            _ => self.start_segment(lines),
        }
    }

    fn start_segment(&mut self, lines: &[u8]) -> io::Result<()> {
        let number = self.sizes.back().map_or(1, |(last, _)| last + 1);
        let path = self.path(number);
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        let written = file.write_all(HEADER).and_then(|()| file.write_all(lines));
        if let Err(error) = written.and_then(|()| file.sync_data()).and_then(|()| self.folder.sync_all()) {
            // If this fails too, the next segment overwrites it.
            let _ = fs::remove_file(path);
            return Err(error);
        }
        self.sizes.push_back((number, (HEADER.len() + lines.len()) as u64));
        self.open = Some(file);
        Ok(())
    }

    /// Whether the disk takes a segment now.
    pub fn probe_write(&mut self) -> io::Result<()> {
        let was_empty = self.is_empty();
        self.append(&[])?;
        if was_empty {
            self.open = None;
            self.remove_oldest()?;
        }
        Ok(())
    }

    /// Opens the oldest segment, which grows no more from now on.
    pub fn read_oldest(&mut self) -> io::Result<Option<Reader>> {
        while let Some(&(number, _)) = self.sizes.front() {
            if self.sizes.len() == 1 {
                self.open = None;
            }
            match Reader::open(&self.path(number)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    tracing::error!(path = %self.path(number).display(), "a spool file was removed before its replay");
                    self.sizes.pop_front();
                }
                other => return other.map(Some),
            }
        }
        Ok(None)
    }

    pub fn remove_oldest(&mut self) -> io::Result<()> {
        if let Some(&(number, _)) = self.sizes.front() {
            fs::remove_file(self.path(number))?;
            self.sizes.pop_front();
        }
        Ok(())
    }

    /// Keeps lines for a person to look at, and tells where.
    pub fn set_aside(&mut self, lines: &[u8]) -> io::Result<PathBuf> {
        let path = self.dir.join(SET_ASIDE);
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        if file.metadata()?.len() + lines.len() as u64 > self.max_bytes {
            return Err(io::Error::other(format!("{} has reached --spool-size", path.display())));
        }
        file.write_all(lines)?;
        file.sync_data()?;
        self.folder.sync_all()?;
        Ok(path)
    }
}

pub fn lines_of(records: &[Record]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for record in records {
        push_line(&mut lines, serde_json::to_vec(record)?)?;
    }
    Ok(lines)
}

fn push_line(lines: &mut Vec<u8>, mut json: Vec<u8>) -> io::Result<()> {
    // A value that is kept as text may have line breaks between its tokens.
    json.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
    write!(lines, "{:08x} ", crc32fast::hash(&json))?;
    lines.extend(json);
    lines.push(b'\n');
    Ok(())
}

/// `None` if the line is damaged.
fn json_in(line: &[u8]) -> Option<&[u8]> {
    let (checksum, json) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    (checksum == format!("{:08x} ", crc32fast::hash(json)).as_bytes()).then_some(json)
}

fn record_of(line: &[u8]) -> Option<Record> {
    serde_json::from_slice(json_in(line)?).ok()
}

/// Rewrites a segment of an earlier release, or one that was made of set-aside lines. A damaged line stays as it is.
fn upgrade_segment(path: &Path, unnamed: &MasterName) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    if start.starts_with(EARLIER_HEADER) {
        file.consume(EARLIER_HEADER.len());
    } else if start.starts_with(ANY_HEADER) || ANY_HEADER.starts_with(start) {
        return Ok(());
    }
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    let mut lines = HEADER.to_vec();
    for line in earlier.split_inclusive(|byte| *byte == b'\n') {
        match json_in(line).and_then(|json| upgrade::record(json, unnamed).ok()) {
            Some(json) => push_line(&mut lines, json)?,
            None => lines.extend(line),
        }
    }
    let draft = path.with_extension("new");
    let mut out = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    out.write_all(&lines)?;
    out.sync_data()?;
    fs::rename(draft, path)
}

pub struct Reader(BufReader<File>);

/// As much of a segment as is replayed in one write.
#[derive(Default)]
pub struct Chunk {
    pub records: Vec<Record>,
    pub damaged: Vec<u8>,
    pub is_last: bool,
}

impl Reader {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let start = file.fill_buf()?;
        if start.starts_with(HEADER) {
            file.consume(HEADER.len());
        } else if start.starts_with(ANY_HEADER) && start.len() >= HEADER.len() {
            let advice = "is in a newer format; let the saltgate that wrote it replay it";
            return Err(io::Error::other(format!("{} {advice}", path.display())));
        }
        Ok(Self(file))
    }

    pub fn next_chunk(&mut self) -> io::Result<Chunk> {
        let mut chunk = Chunk::default();
        let mut line = Vec::new();
        let mut bytes = 0;
        while !chunk.is_last && chunk.records.len() < REPLAY_RECORDS && bytes < SEGMENT_BYTES {
            line.clear();
            bytes += self.0.read_until(b'\n', &mut line)? as u64;
            match record_of(&line) {
                Some(record) => chunk.records.push(record),
                None if line.ends_with(b"\n") => chunk.damaged.extend(&line),
                // The end, or a write that a crash cut short, and that was therefore never acknowledged.
                None => chunk.is_last = true,
            }
        }
        Ok(chunk)
    }
}
