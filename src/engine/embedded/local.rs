//! A `local` job, from its publication to each minion's return.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    function::{Failure, Outcome, Reply},
    host::Host,
    minion::{Minion, Published, Step},
    modules,
    running::{Registration, Worker},
};
use crate::{
    engine::EngineError,
    model::{Call, Functions, Jid, Map, RawEvent, Timestamp},
    salt::{arguments, python},
};

const EXCEPTION: &str = "The minion function caused an exception";
/// Each minion repeats the target in its answer to `saltutil.find_job`. For a list of n minions, that is n² names.
const MAX_ECHOED_TARGET: usize = 4096;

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
    host.running.check_capacity(selection.minions.len())?;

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
    // Registered before the reply, so that a cancel that follows it finds the job on every minion.
    for index in selection.minions {
        if let Some(registration) = host.running.register(Worker::Minion(index), jid, &job.load) {
            host.tasks.spawn(work(Minion { host: host.clone(), job: job.clone(), index }, registration));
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

/// A killed job gives no return. Any other stays registered until its return is on the bus, so that
/// `saltutil.find_job` never finds the minion idle before that.
async fn work(minion: Minion, registration: Registration) {
    // Boxed, so that its memory is freed while the return waits for the bus.
    let Some(result) = registration.run(Box::pin(run_steps(&minion))).await else { return };
    minion.host.emit(|| return_event(&minion, result)).await;
}

fn return_event(minion: &Minion, result: Vec<(String, Value)>) -> RawEvent {
    let mut data = Map::with_capacity(12);
    data.extend([("cmd".into(), "_return".into()), ("id".into(), minion.id().into())]);
    data.extend(result);
    for (name, key) in [("jid", "jid"), ("fun", "fun"), ("fun_args", "arg"), ("user", "user"), ("metadata", "metadata")]
    {
        data.extend(minion.job.load.get(key).map(|value| (name.to_owned(), value.clone())));
    }
    RawEvent::new(format!("salt/job/{}/ret/{}", minion.job.jid, minion.id()), data.into())
}

async fn run_steps(minion: &Minion) -> Vec<(String, Value)> {
    if let ([step], false) = (minion.job.steps.as_slice(), minion.job.several) {
        return run_alone(minion, step).await;
    }
    let mut values = Map::new();
    let mut retcodes = Map::new();
    let mut successes = Map::new();
    for step in &minion.job.steps {
        let unknown = || Err(Failure::exception("KeyError", python::quoted(&step.fun)));
        let (value, retcode) = match run(minion, step).await.unwrap_or_else(unknown) {
            Ok(Reply { value, retcode }) => (value, Some(retcode)),
            Err(failure) => (format!("{failure}\n").into(), None),
        };
        values.insert(step.fun.clone(), value);
        retcodes.extend(retcode.map(|retcode| (step.fun.clone(), retcode.into())));
        successes.insert(step.fun.clone(), (retcode == Some(0)).into());
    }
    vec![("return".into(), values.into()), ("retcode".into(), retcodes.into()), ("success".into(), successes.into())]
}

async fn run_alone(minion: &Minion, step: &Step) -> Vec<(String, Value)> {
    let (value, retcode, nested) = match run(minion, step).await {
        Some(Ok(Reply { value, retcode })) => (value, retcode, step.fun.starts_with("grains.item")),
        Some(Err(failure)) => (report(minion, &step.fun, failure).await.into(), 1, true),
        None => (modules::not_available(&step.fun), 1, true),
    };
    let fields = [("success", (retcode == 0).into()), ("return", value), ("retcode", retcode.into())];
    let outputter = nested.then(|| ("out", "nested".into()));
    fields.into_iter().chain(outputter).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// `None` if there is no such function.
async fn run(minion: &Minion, step: &Step) -> Option<Outcome> {
    let outcome = modules::find(&step.fun)?.call(minion, step.positional.clone(), step.keywords.clone()).await;
    Some(outcome.map(|Reply { value, retcode }| {
        let says_it_failed = ["result", "success"].iter().filter_map(|key| value.get(key)).any(|v| !python::is_true(v));
        Reply { retcode: if retcode == 0 { says_it_failed.into() } else { retcode }, value }
    }))
}

async fn report(minion: &Minion, fun: &str, failure: Failure) -> String {
    match failure {
        Failure::Arguments(problem) => {
            let doc = modules::find(fun).map_or("", |function| function.doc);
            format!("Passed invalid arguments to {fun}: {problem}\n{doc}")
        }
        Failure::Invocation(problem) => format!("ERROR executing '{fun}': {problem}"),
        Failure::Execution(problem) => format!("ERROR: {problem}"),
        Failure::Exception { .. } => {
            minion.send_event("_salt_error", json!({"message": EXCEPTION, "args": [EXCEPTION]})).await;
            format!("{EXCEPTION}: {failure}\n")
        }
    }
}
