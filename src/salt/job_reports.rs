//! The functions that report on other jobs, from a job cache or a minion's processes. Their returns repeat those jobs'
//! arguments as they were sent, with no masking.

use serde_json::Value;

/// Those that may name jobs that they were not asked about. The others have the jid among their arguments.
pub const LISTINGS: [&str; 7] = [
    "jobs.list_jobs",
    "jobs.list_jobs_filter",
    "jobs.last_run",
    "jobs.active",
    "saltutil.running",
    "saltutil.is_running",
    "saltutil.runner",
];

/// `fun` is as in an event, where a runner's begins with `runner.`.
pub fn is_made_by(fun: &str) -> bool {
    let reporters = ["find_job", "running", "is_running", "find_cached_job", "runner"];
    fun.starts_with("runner.jobs.") || reporters.contains(&fun.trim_start_matches("saltutil."))
}

/// Calls `visit` with each job's arguments and metadata in a report, and not with what its minions returned.
pub fn each_argument(report: &mut Value, visit: &impl Fn(&mut Value)) {
    match report {
        Value::Object(fields) => {
            for (name, value) in fields {
                match name.as_str() {
                    "Arguments" | "Metadata" | "arg" | "fun_args" | "metadata" => visit(value),
                    "Result" => {}
                    _ => each_argument(value, visit),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_argument(item, visit)),
        _ => {}
    }
}

/// Takes out the jobs whose jid `is_gone`. A listing has each under its jid, or with its jid as a field.
pub fn remove_jobs(report: &mut Value, is_gone: &impl Fn(&str) -> bool) {
    let is_such = |job: &Value| job["jid"].as_str().or(job["JID"].as_str()).is_some_and(is_gone);
    if is_such(report) {
        *report = Value::Object(Default::default());
    }
    match report {
        Value::Object(fields) => {
            fields.retain(|name, _| !is_gone(name));
            fields.values_mut().for_each(|value| remove_jobs(value, is_gone));
        }
        Value::Array(items) => {
            items.retain(|item| !is_such(item));
            items.iter_mut().for_each(|item| remove_jobs(item, is_gone));
        }
        _ => {}
    }
}
