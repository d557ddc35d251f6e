use std::{env, io, os::unix::process::ExitStatusExt, path::PathBuf, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, Command},
};

use crate::{
    engine::embedded::{
        function::{Failure, Function, MAX_OUTPUT, Reply, seconds},
        minion::{Minion, Table},
    },
    salt::python::{self, Arguments},
};

const OPTIONS: [&str; 11] = [
    "shell",
    "env",
    "clean_env",
    "prepend_path",
    "rstrip",
    "timeout",
    "redirect_stderr",
    "hide_output",
    "ignore_retcode",
    "success_retcodes",
    "output_loglevel",
];

/// Salt sets these to `C`, so that output reads the same on every minion.
const LOCALE: [&str; 7] = ["LC_CTYPE", "LC_NUMERIC", "LC_TIME", "LC_COLLATE", "LC_MONETARY", "LC_MESSAGES", "LANGUAGE"];

pub static TABLE: Table = &[
    Function {
        name: "cmd.run",
        signature: "cmd cwd? stdin? **",
        doc: "Run `cmd` in a shell, and return its output and its errors as one text.",
        run: |minion, arguments| {
            Box::pin(async move {
                let mut reply = run(minion, &arguments, arguments.flag("redirect_stderr", true)).await?;
                reply.value = reply.value["stdout"].take();
                Ok(reply)
            })
        },
    },
    Function {
        name: "cmd.run_all",
        signature: "cmd cwd? stdin? **",
        doc: "Run `cmd` in a shell, and return its `pid`, `retcode`, `stdout` and `stderr`.",
        run: |minion, arguments| {
            Box::pin(async move { run(minion, &arguments, arguments.flag("redirect_stderr", false)).await })
        },
    },
];

async fn run(minion: &Minion, arguments: &Arguments, one_stream: bool) -> Result<Reply, Failure> {
    let is_offered = |(name, value): &(&String, &Value)| match name.as_str() {
        "python_shell" => value.is_null() || python::is_true(value),
        name => OPTIONS.contains(&name) || matches!(value, Value::Null | Value::Bool(false)),
    };
    if let Some((option, _)) = arguments.keywords.iter().find(|keyword| !is_offered(keyword)) {
        return Err(Failure::not_offered(option));
    }
    let Some(Value::String(line)) = arguments.get("cmd") else {
        return Err(Failure::Arguments("the command must be a string".into()));
    };
    let timeout = arguments.get("timeout").filter(|timeout| python::is_true(timeout));
    let time_limit = timeout.map_or(Ok(Duration::MAX), seconds)?;
    let good_retcodes: Option<Vec<_>> =
        arguments.list("success_retcodes").iter().map(|code| python::int(code)).collect();
    let good_retcodes =
        good_retcodes.ok_or(Failure::Invocation("success_retcodes must be a list of integers".into()))?;
    let input = arguments.text("stdin").map(|text| text.replace("\\n", "\n"));

    let _permit = minion.host.processes.acquire().await;
    let cannot_run = |error| Failure::Execution(format!("Unable to run command '{line}', reason: {error}"));
    let mut process =
        Process::spawn(command(line, arguments).await?, input.is_some(), one_stream).map_err(cannot_run)?;
    let pid = process.child.id();
    let Ok(ended) = tokio::time::timeout(time_limit, process.finish(input)).await else {
        // As in Salt, the job's own retcode stays 0.
        let stdout = format!("{line} : Timed out after {} seconds", timeout.map(python::text).unwrap_or_default());
        return Ok(Reply { value: json!({"pid": pid, "retcode": 1, "stdout": stdout, "stderr": ""}), retcode: 0 });
    };
    let Ended { code, stdout, stderr } = ended.map_err(cannot_run)?;
    let code = if good_retcodes.contains(&code) { 0 } else { code };
    let shown = |text: &str| match text {
        _ if arguments.flag("hide_output", false) => String::new(),
        text if arguments.flag("rstrip", true) => text.trim_end_matches(python::is_space).to_owned(),
        text => text.to_owned(),
    };
    Ok(Reply {
        value: json!({"pid": pid, "retcode": code, "stdout": shown(&stdout), "stderr": shown(&stderr)}),
        retcode: if arguments.flag("ignore_retcode", false) { 0 } else { code },
    })
}

async fn command(line: &str, arguments: &Arguments) -> Result<Command, Failure> {
    let is_folder = async |path: &PathBuf| tokio::fs::metadata(path).await.is_ok_and(|found| found.is_dir());
    let folder = match (arguments.text("cwd").filter(|cwd| !cwd.is_empty()), env::home_dir()) {
        (Some(cwd), _) => {
            let folder = PathBuf::from(&*cwd);
            if !folder.is_absolute() || !is_folder(&folder).await {
                return Err(Failure::Execution(format!("Specified cwd '{cwd}' either not absolute or does not exist")));
            }
            folder
        }
        (None, Some(home)) if is_folder(&home).await => home,
        (None, _) => "/".into(),
    };
    let mut command = Command::new(&*arguments.text("shell").unwrap_or("/bin/sh".into()));
    command.arg("-c").arg(line).current_dir(folder).env_clear();
    if !arguments.flag("clean_env", false) {
        // saltgate's settings hold its database's and its first user's passwords.
        let is_saltgates = |name: &[u8]| name.starts_with(b"SALTGATE_") || name == b"NOTIFY_SOCKET";
        command.envs(env::vars_os().filter(|(name, _)| !is_saltgates(name.as_encoded_bytes())));
    }
    command.envs(LOCALE.map(|name| (name, "C")));
    let mut path = env::var("PATH").unwrap_or_default();
    let maps = arguments.get("env").map(|env| env.as_array().map_or(std::slice::from_ref(env), Vec::as_slice));
    for map in maps.unwrap_or_default() {
        for (name, value) in
            map.as_object().ok_or(Failure::Invocation("env must be a map, or a list of maps".into()))?
        {
            let value = if value.is_null() { String::new() } else { python::text(value).into_owned() };
            command.env(name, &value);
            if name == "PATH" {
                path = value;
            }
        }
    }
    if let Some(first) = arguments.text("prepend_path") {
        command.env("PATH", format!("{first}:{path}"));
    }
    Ok(command)
}

/// A command in a process group of its own, all of which is killed if this is dropped before the command ends.
struct Process {
    child: Child,
    output: pipe::Receiver,
}

struct Ended {
    /// The exit code, or the negated signal.
    code: i64,
    stdout: String,
    stderr: String,
}

impl Process {
    fn spawn(mut command: Command, has_input: bool, one_stream: bool) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        command.stdin(if has_input { Stdio::piped() } else { Stdio::null() });
        command.stderr(if one_stream { writer.try_clone()?.into() } else { Stdio::piped() });
        Ok(Self { child: command.stdout(writer).process_group(0).spawn()?, output })
    }

    async fn finish(&mut self, input: Option<String>) -> io::Result<Ended> {
        let stdin = self.child.stdin.take();
        let stderr = self.child.stderr.take();
        let write_input = async {
            if let Some((mut stdin, input)) = stdin.zip(input) {
                // A command need not read all of its input.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            Ok(())
        };
        let errors = async {
            match stderr {
                Some(stderr) => collect(stderr).await,
                None => Ok(String::new()),
            }
        };
        let ((), output, errors) = tokio::try_join!(write_input, collect(&mut self.output), errors)?;
        // Reaped last: until then no other process can get the group's id.
        let status = self.child.wait().await?;
        let code = status.code().or(status.signal().map(|signal| -signal)).unwrap_or(1).into();
        Ok(Ended { code, stdout: output, stderr: errors })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
            && let Err(error) = kill_process_group(group, Signal::KILL)
        {
            tracing::warn!(%error, "cannot kill a command's process group");
        }
    }
}

/// Keeps the first [`MAX_OUTPUT`] bytes, and reads on to the end so that the command does not block.
async fn collect(mut stream: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut kept = Vec::new();
    (&mut stream).take(MAX_OUTPUT as u64).read_to_end(&mut kept).await?;
    let left_out = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    let mut text = String::from_utf8_lossy(&kept).into_owned();
    if left_out > 0 {
        text += &format!("\n[{left_out} more bytes left out]");
    }
    Ok(text)
}
