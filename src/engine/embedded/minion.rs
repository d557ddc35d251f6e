//! A `local` job, from its publication to each minion's return.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Host,
    function::{Failure, Outcome, Reply},
    modules,
    running::{Place, Worker},
};
use crate::{
    engine::EngineError,
    model::{Call, Functions, Jid, Map, RawEvent, Timestamp, arguments, python},
};

const EXCEPTION: &str = "The minion function caused an exception";
/// Each minion repeats the target in its answer to a probe, so a list of them all would grow with their square.
const MAX_ECHOED_TARGET: usize = 4096;

/// One minion at one job.
pub struct Minion {
    pub host: Arc<Host>,
    pub job: Arc<Published>,
    index: usize,
}

/// A job, read once for all its minions.
pub struct Published {
    pub jid: Jid,
    /// What a minion gets from its master.
    pub load: Arc<Map>,
    steps: Vec<Step>,
    several: bool,
}

struct Step {
    fun: String,
    positional: Vec<Value>,
    keywords: Map,
}

pub async fn publish(host: &Arc<Host>, jid: &Jid, call: &Call, user: &str) -> Result<Vec<String>, EngineError> {
    let target = call.target.as_ref().ok_or_else(|| EngineError::BadTarget("a local call needs a target".into()))?;
    if !call.options.ret.is_empty() {
        return Err(EngineError::BadCall("ret: embedded minions have no returners of their own".into()));
    }
    let steps = steps(call)?;
    let selection = host.fleet.select(target).await?;
    if selection.minions.is_empty() {
        return Err(EngineError::NoMinions);
    }
    host.running.check_room(selection.minions.len())?;

    let mut expected: Vec<_> = host.fleet.names(&selection.minions).collect();
    let mut load = Map::from_iter([
        ("jid".into(), json!(jid)),
        ("tgt_type".into(), json!(target.tgt_type)),
        ("tgt".into(), json!(target.tgt)),
        ("user".into(), user.into()),
        ("fun".into(), json!(call.fun)),
        ("arg".into(), call.wire_arg().into()),
    ]);
    let mut new = load.clone();
    new.extend([("minions".into(), json!(expected)), ("missing".into(), json!(selection.missing))]);
    host.announce(RawEvent::new(format!("salt/job/{jid}/new"), new.into()).stamped(Timestamp::now())).await?;

    load.insert("ret".into(), "".into());
    if target.to_string().len() > MAX_ECHOED_TARGET {
        load.insert("tgt".into(), format!("({} minions)", expected.len()).into());
    }
    if !call.metadata.is_empty() {
        load.insert("metadata".into(), call.metadata.clone().into());
    }
    let several = matches!(call.fun, Functions::Several(_));
    let job = Arc::new(Published { jid: jid.clone(), load: Arc::new(load), steps, several });
    // Entered before the reply, so that a cancel that follows it finds the job on every minion.
    for index in selection.minions {
        if let Some(place) = host.running.enter(Worker::Minion(index), jid, &job.load) {
            host.tasks.spawn(Minion { host: host.clone(), job: job.clone(), index }.work(place));
        }
    }
    expected.extend(selection.missing);
    Ok(expected)
}

fn steps(call: &Call) -> Result<Vec<Step>, EngineError> {
    let step = |fun: &String, arg: &[Value]| {
        let (positional, mut keywords) =
            if call.options.literal_arguments { (arg.to_vec(), Map::new()) } else { arguments::parse_as_minion(arg) };
        keywords.extend(call.kwarg.clone());
        Step { fun: fun.clone(), positional, keywords }
    };
    match &call.fun {
        Functions::One(fun) => Some(vec![step(fun, &call.arg)]),
        Functions::Several(names) if names.len() == call.arg.len() && call.kwarg.is_empty() => {
            names.iter().zip(&call.arg).map(|(fun, arg)| Some(step(fun, arg.as_array()?))).collect()
        }
        Functions::Several(_) => None,
    }
    .ok_or_else(|| EngineError::BadCall("arg: several functions need one list of arguments each, and no kwarg".into()))
}

impl Minion {
    pub fn id(&self) -> &str {
        &self.host.fleet.ids()[self.index]
    }

    pub fn worker(&self) -> Worker {
        Worker::Minion(self.index)
    }

    pub fn grains(&self) -> Value {
        self.host.fleet.grains(self.id())
    }

    /// What Salt adds to the keywords of a function that takes any.
    pub fn with_load(&self, mut keywords: Map) -> Map {
        keywords.extend(self.job.load.iter().map(|(name, value)| (format!("__pub_{name}"), value.clone())));
        keywords
    }

    pub async fn send_event(&self, tag: &str, data: Value) {
        let event = json!({"id": self.id(), "cmd": "_minion_event", "pretag": null, "data": data, "tag": tag});
        self.host.emit(|| RawEvent::new(tag, event)).await;
    }

    /// A killed job gives no return. Any other keeps its place until its return is on the bus, so that no probe finds
    /// the minion idle before that.
    async fn work(self, place: Place) {
        // Boxed, so that its room is free again while the return waits for the bus.
        let Some(result) = place.run(Box::pin(self.run_steps())).await else { return };
        self.host.emit(|| self.return_event(result)).await;
    }

    fn return_event(&self, result: Vec<(String, Value)>) -> RawEvent {
        let mut data = Map::with_capacity(12);
        data.extend([("cmd".into(), "_return".into()), ("id".into(), self.id().into())]);
        data.extend(result);
        for (name, key) in
            [("jid", "jid"), ("fun", "fun"), ("fun_args", "arg"), ("user", "user"), ("metadata", "metadata")]
        {
            data.extend(self.job.load.get(key).map(|value| (name.to_owned(), value.clone())));
        }
        RawEvent::new(format!("salt/job/{}/ret/{}", self.job.jid, self.id()), data.into())
    }

    async fn run_steps(&self) -> Vec<(String, Value)> {
        if let ([step], false) = (self.job.steps.as_slice(), self.job.several) {
            return self.run_alone(step).await;
        }
        let (mut values, mut retcodes, mut successes) = (Map::new(), Map::new(), Map::new());
        for step in &self.job.steps {
            let unknown = || Err(Failure::exception("KeyError", python::quoted(&step.fun)));
            let (value, retcode) = match self.run(step).await.unwrap_or_else(unknown) {
                Ok(Reply { value, retcode }) => (value, Some(retcode)),
                Err(failure) => (format!("{failure}\n").into(), None),
            };
            values.insert(step.fun.clone(), value);
            retcodes.extend(retcode.map(|retcode| (step.fun.clone(), retcode.into())));
            successes.insert(step.fun.clone(), (retcode == Some(0)).into());
        }
        vec![
            ("return".into(), values.into()),
            ("retcode".into(), retcodes.into()),
            ("success".into(), successes.into()),
        ]
    }

    async fn run_alone(&self, step: &Step) -> Vec<(String, Value)> {
        let (value, retcode, nested) = match self.run(step).await {
            Some(Ok(Reply { value, retcode })) => (value, retcode, step.fun.starts_with("grains.item")),
            Some(Err(failure)) => (self.report(&step.fun, failure).await.into(), 1, true),
            None => (modules::not_available(&step.fun), 1, true),
        };
        let fields = [("success", (retcode == 0).into()), ("return", value), ("retcode", retcode.into())];
        let outputter = nested.then(|| ("out", "nested".into()));
        fields.into_iter().chain(outputter).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// `None` if there is no such function.
    async fn run(&self, step: &Step) -> Option<Outcome> {
        let outcome = modules::find(&step.fun)?.call(self, step.positional.clone(), step.keywords.clone()).await;
        Some(outcome.map(|Reply { value, retcode }| {
            let says_it_failed =
                ["result", "success"].iter().filter_map(|key| value.get(key)).any(|v| !python::is_true(v));
            Reply { retcode: if retcode == 0 { says_it_failed.into() } else { retcode }, value }
        }))
    }

    async fn report(&self, fun: &str, failure: Failure) -> String {
        match failure {
            Failure::Arguments(problem) => {
                let doc = modules::find(fun).map_or("", |function| function.doc);
                format!("Passed invalid arguments to {fun}: {problem}\n{doc}")
            }
            Failure::Invocation(problem) => format!("ERROR executing '{fun}': {problem}"),
            Failure::Execution(problem) => format!("ERROR: {problem}"),
            Failure::Exception { .. } => {
                self.send_event("_salt_error", json!({"message": EXCEPTION, "args": [EXCEPTION]})).await;
                format!("{EXCEPTION}: {failure}\n")
            }
        }
    }
}
