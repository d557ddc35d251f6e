//! A job, in the shape that each of salt-api's clients gives.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::lowstate::{Mode, ReplyStyle};
use crate::{
    model::{Client, Event, Jid, Job, MASTER, Return, Timestamp},
    policy::Authorized,
    salt::{
        JobTag, Stage,
        view::{self, Shape},
    },
};

pub fn of_no_minions(style: ReplyStyle) -> Vec<Shape> {
    if style.mode == Mode::Batch { Vec::new() } else { vec![json!({}).into()] }
}

/// The reply to an async call. With `known`, it lists only those minions, since a list target may name unknown ones.
pub fn of_start(job: &Job, known: Option<&BTreeSet<String>>) -> Shape {
    if job.load.client != Client::Local {
        return json!({"tag": tag(job.load.client, job.jid()), "jid": job.jid()}).into();
    }
    let minions = job.results().into_iter().map(|(minion, _)| minion);
    let minions: Vec<_> = minions.filter(|minion| known.is_none_or(|known| known.contains(*minion))).collect();
    json!({"jid": job.jid(), "minions": minions}).into()
}

pub fn of_local(job: &Job, style: ReplyStyle) -> Shape {
    let answered = job
        .returns()
        .iter()
        .map(|(minion, answer)| (minion, if style.full_return { in_full(answer) } else { Shape::of(answer) }));
    let silence = match style {
        ReplyStyle { expect_minions: false, .. } => false.into(),
        ReplyStyle { full_return: true, .. } => {
            json!({"out": "no_return", "ret": no_response(job.jid()), "retcode": 1})
        }
        _ => no_response(job.jid()).into(),
    };
    Shape::map(answered.chain(job.silent().iter().map(|minion| (minion, silence.clone().into()))))
}

fn in_full(answer: &Return) -> Shape {
    let own = [("ret", Shape::of(answer)), ("retcode", json!(answer.retcode).into())];
    let own = own.into_iter().chain([("jid", json!(answer.jid).into())]).map(|(name, value)| (name.to_owned(), value));
    Shape::map(own.chain(view::extra(answer).into_iter().map(|(name, value)| (name, value.into()))))
}

/// Salt's own words, which clients look for.
fn no_response(jid: &Jid) -> String {
    format!(
        "Minion did not return. [No response]\nThe minions may not have all finished running and any remaining \
         minions will return upon completion. To look up the return data for this job later, run the following \
         command:\n\nsalt-run jobs.lookup_jid {jid}"
    )
}

/// Salt leaves out the minions that were down.
pub fn of_batch(job: &Job) -> Vec<Shape> {
    job.returns().iter().map(|(minion, answer)| Shape::map([(minion, Shape::of(answer))])).collect()
}

pub fn of_raw_batch(events: &[Arc<Event>]) -> Vec<Shape> {
    let is_return =
        |event: &&Arc<Event>| JobTag::parse(&event.tag).is_some_and(|tag| matches!(tag.stage, Stage::Return(_)));
    events.iter().filter(is_return).map(|event| whole_event(event.tag.clone(), event.data.clone().into())).collect()
}

/// The whole data of each host's return event, by host.
pub fn of_ssh(job: &Job, events: &[Arc<Event>]) -> Shape {
    let answered = events.iter().filter_map(|event| match JobTag::parse(&event.tag)?.stage {
        Stage::Return(host) => Some((host, event.data.clone().into())),
        _ => None,
    });
    let silence = json!({"stdout": "", "stderr": "salt-ssh ended with no return from this host", "retcode": 1});
    let silent = job.silent().iter().map(|host| (host.clone(), silence.clone().into()));
    Shape::map(std::collections::BTreeMap::<_, Shape>::from_iter(silent.chain(answered)))
}

pub fn of_runner(job: &Job, style: ReplyStyle) -> Shape {
    match job.returns().get(MASTER) {
        Some(answer) if style.full_return => {
            whole_event(format!("{}/ret", tag(Client::Runner, job.jid())), view::returned(&job.load, answer))
        }
        Some(answer) => Shape::of(answer),
        // It was cancelled.
        None => Shape::default(),
    }
}

/// The result of a `jobs` runner that was answered from the store. The jid in its `full_return` belongs to no job.
pub fn of_look_up(authorized: &Authorized, answer: Shape, style: ReplyStyle, jid: impl FnOnce() -> Jid) -> Shape {
    if !style.full_return {
        return answer;
    }
    let call = authorized.call();
    let jid = jid();
    let fields = [
        ("fun", json!(format!("runner.{}", call.fun))),
        ("jid", json!(jid)),
        ("user", json!(authorized.principal().user().name)),
        ("fun_args", json!(view::fun_args(&call.arg, &call.kwarg))),
        ("_stamp", json!(Timestamp::now().stamp())),
        ("success", json!(true)),
    ];
    let data = Shape::map(fields.map(|(name, value)| (name, value.into())).into_iter().chain([("return", answer)]));
    whole_event(format!("{}/ret", tag(Client::Runner, &jid)), data)
}

pub fn of_wheel(job: &Job) -> Shape {
    let load = &job.load;
    let answer = job.returns().get(MASTER);
    let tag = tag(Client::Wheel, job.jid());
    let mut data = vec![
        ("fun", json!(format!("wheel.{}", load.fun)).into()),
        ("jid", json!(load.jid).into()),
        ("tag", json!(tag).into()),
        ("user", json!(load.user).into()),
        ("return", answer.map(|answer| Shape::of(answer)).unwrap_or_default()),
        ("success", json!(answer.is_some_and(|answer| answer.is_success_to_salt())).into()),
    ];
    if let Some(failed) = answer.filter(|answer| !answer.is_success_to_salt()) {
        data.push(("_stamp", json!(failed.ended_at.stamp()).into()));
    }
    Shape::map([("tag", Value::from(tag).into()), ("data", Shape::map(data))])
}

fn whole_event(tag: String, data: Shape) -> Shape {
    Shape::map([("data", data), ("tag", Value::from(tag).into())])
}

fn tag(client: Client, jid: &Jid) -> String {
    format!("salt/{}/{jid}", if client == Client::Wheel { "wheel" } else { "run" })
}
