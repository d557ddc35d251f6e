use serde_json::Value;

use crate::{
    engine::embedded::{
        function::{Function, ok, ready},
        minion::Table,
    },
    model::{Jid, Map},
    salt::python::Arguments,
};

pub static TABLE: Table = &[
    Function {
        name: "saltutil.running",
        signature: "",
        doc: "Return the minion's other jobs that are running.",
        run: |minion, _| {
            let others =
                minion.host.running.jobs_of(minion.worker()).into_iter().filter(|(jid, _)| *jid != minion.job.jid);
            ready(ok(others.map(|(_, load)| with_pid(&load)).collect::<Value>()))
        },
    },
    Function {
        name: "saltutil.find_job",
        signature: "jid",
        doc: "Return the job `jid` if it is running, and else an empty map.",
        run: |minion, arguments| {
            let load = jid(&arguments).and_then(|jid| minion.host.running.find(minion.worker(), &jid));
            ready(ok(load.map(|load| with_pid(&load)).unwrap_or_default()))
        },
    },
    Function {
        name: "saltutil.kill_job",
        signature: "jid",
        doc: "Kill the job `jid`, with the whole process group of its command. The job gives no return.",
        run: |minion, arguments| {
            let killed = jid(&arguments).filter(|jid| minion.host.running.kill(minion.worker(), jid));
            let report = |jid| format!("Signal 9 sent to job {jid} at pid {}", std::process::id());
            ready(ok(killed.map(report).unwrap_or_default()))
        },
    },
];

fn jid(arguments: &Arguments) -> Option<Jid> {
    arguments.text("jid")?.parse().ok()
}

/// A job is a task, so its process is saltgate's own.
fn with_pid(load: &Map) -> Map {
    [("pid".to_owned(), std::process::id().into())].into_iter().chain(load.clone()).collect()
}
