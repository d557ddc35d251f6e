use std::{
    fs,
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    slice,
};

use rustix::fs::OFlags;
use serde_json::Value;

use crate::{
    engine::embedded::{
        function::{Failure, Function, MAX_OUTPUT, Outcome, ok},
        minion::{Minion, Table},
    },
    salt::python::{self, Arguments},
};

pub static TABLE: Table = &[
    Function {
        name: "file.read",
        signature: "path binary?",
        doc: "Return the text of the file at `path`.",
        run: |minion, arguments| Box::pin(blocking(minion, arguments, read)),
    },
    Function {
        name: "file.write",
        signature: "path * **",
        doc: "Replace the file at `path` by the other arguments, one a line.",
        run: |minion, arguments| Box::pin(blocking(minion, arguments, write)),
    },
    Function {
        name: "file.mkdir",
        signature: "dir_path user? group? mode?",
        doc: "Make the directory `dir_path` and those above it, with `mode` if that is given.",
        run: |minion, arguments| Box::pin(blocking(minion, arguments, mkdir)),
    },
    Function {
        name: "file.remove",
        signature: "path **",
        doc: "Remove the file or the whole directory at the absolute `path`. Return whether there was one.",
        run: |minion, arguments| Box::pin(blocking(minion, arguments, remove)),
    },
    Function {
        name: "file.file_exists",
        signature: "path",
        doc: "Return whether there is a regular file at `path`.",
        run: |minion, arguments| Box::pin(blocking(minion, arguments, |path, _| ok(Path::new(path).is_file()))),
    },
];

async fn blocking(minion: &Minion, arguments: Arguments, work: fn(&str, &Arguments) -> Outcome) -> Outcome {
    let Some(Value::String(path)) = arguments.get("path").or(arguments.get("dir_path")) else {
        return Err(Failure::Arguments("the path must be a string".into()));
    };
    let path = match (path.strip_prefix('~'), std::env::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => format!("{}{rest}", home.display()),
        _ => path.clone(),
    };
    let permit = minion.host.file_operations.clone().acquire_owned().await;
    let done = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work(&path, &arguments)
    });
    done.await.map_err(|error| Failure::exception("RuntimeError", error))?
}

/// A named pipe with nobody at its other end would hold a thread for ever.
fn non_blocking() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    options
}

fn read(path: &str, arguments: &Arguments) -> Outcome {
    if arguments.flag("binary", false) {
        return Err(Failure::not_offered("binary"));
    }
    let mut bytes = Vec::new();
    let file = non_blocking().read(true).open(path);
    let length = file.and_then(|file| file.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut bytes));
    if length.map_err(|error| Failure::os(&error, path))? > MAX_OUTPUT {
        return Err(Failure::Execution(format!("'{path}' is larger than the {MAX_OUTPUT} bytes that a return holds")));
    }
    ok(String::from_utf8(bytes).map_err(|error| Failure::exception("UnicodeDecodeError", error))?)
}

fn write(path: &str, arguments: &Arguments) -> Outcome {
    let lines = match arguments.given("args") {
        Some(Value::Array(lines)) => lines,
        Some(line) => slice::from_ref(line),
        None => &arguments.more,
    };
    let text: String = lines.iter().flat_map(|line| [python::text(line), "\n".into()]).collect();
    let file = non_blocking().write(true).create(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| Failure::os(&error, path))?;
    ok(format!("Wrote {} lines to \"{path}\"", lines.len()))
}

fn mkdir(path: &str, arguments: &Arguments) -> Outcome {
    if let Some(option) = ["user", "group"].into_iter().find(|option| arguments.get(option).is_some()) {
        return Err(Failure::not_offered(option));
    }
    let mode = arguments.text("mode").map(|mode| {
        let bits = u32::from_str_radix(&mode, 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(fs::Permissions::from_mode).ok_or_else(|| Failure::Invocation(format!("Invalid mode '{mode}'")))
    });
    let mode = mode.transpose()?;
    let new: Vec<PathBuf> = Path::new(path).ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect();
    fs::create_dir_all(path).map_err(|error| Failure::os(&error, path))?;
    if let Some(mode) = mode {
        for folder in new.iter().filter(|folder| folder.is_dir()) {
            fs::set_permissions(folder, mode.clone()).map_err(|error| Failure::os(&error, path))?;
        }
    }
    ok(true)
}

fn remove(path: &str, _: &Arguments) -> Outcome {
    if !Path::new(path).is_absolute() {
        return Err(Failure::Invocation(format!("File path must be absolute: {path}")));
    }
    let Ok(found) = fs::symlink_metadata(path) else { return ok(false) };
    match if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Ok(()) => ok(true),
        // The minions share one host, so another may have been first.
        Err(error) if error.kind() == io::ErrorKind::NotFound => ok(false),
        Err(error) => Err(Failure::Execution(format!("Could not remove '{path}': {error}"))),
    }
}
