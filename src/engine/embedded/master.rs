//! A runner's or a wheel's job, from its start to its `ret` event.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::oneshot;

use super::{
    function::{Function, Reply},
    host::{BUS_TIMEOUT, Host},
    runners::RUNNERS,
    running::Worker,
    wheel::WHEEL,
};
use crate::{
    engine::{EngineError, Started},
    model::{Call, Client, RawEvent, Timestamp},
    salt::{arguments, view},
};

pub fn find(client: Client, fun: &str) -> Option<&'static Function<Host>> {
    let table = match client {
        Client::Runner => RUNNERS,
        Client::Wheel => WHEEL,
        Client::Local => &[],
    };
    table.iter().find(|function| function.name == fun)
}

pub async fn start(host: &Arc<Host>, call: &Call, user: &str) -> Result<Started, EngineError> {
    let client = call.client;
    let fun = call.fun.to_string();
    let function = find(client, &fun).ok_or_else(|| EngineError::BadCall(format!("'{fun}' is not available.")))?;
    host.running.check_capacity(1)?;
    let is_runner = client == Client::Runner;
    let (positional, keywords) = arguments::on_master(call);

    let jid = host.jids.next();
    let tag = format!("salt/{}/{jid}", if is_runner { "run" } else { "wheel" });
    let fun_args = view::fun_args(&positional, &keywords);
    let mut data = json!({"fun": format!("{client}.{fun}"), "jid": jid, "user": user, "fun_args": fun_args});
    let registration = host.running.register(Worker::Master, &jid, &Arc::default()).ok_or(EngineError::Busy)?;
    host.announce(RawEvent::new(format!("{tag}/new"), data.clone()).stamped(Timestamp::now())).await?;

    // A task of its own, so that the job finishes even if the caller hangs up.
    let (reply, outcome) = oneshot::channel();
    let own_host = host.clone();
    host.tasks.spawn(async move {
        let Some(outcome) = registration.run(function.call(&own_host, positional, keywords)).await else { return };
        let Reply { value, retcode } = outcome.unwrap_or_else(|failure| Reply {
            value: format!("Exception occurred in {client} {fun}: {failure}\n").into(),
            retcode: 1,
        });
        data["return"] = value;
        data["success"] = (retcode == 0).into();
        if retcode != 0 {
            data["retcode"] = retcode.into();
        }
        let event = RawEvent::new(format!("{tag}/ret"), data).stamped(Timestamp::now());
        let copy = (!is_runner).then(|| event.data.clone());
        own_host.sender.send(event).await;
        // There is no receiver for a runner, or if the caller has hung up.
        let _ = reply.send(copy);
    });
    if is_runner {
        return Ok(Started { jid, outcome: None });
    }
    match tokio::time::timeout(BUS_TIMEOUT * 3, outcome).await {
        Ok(Ok(outcome)) => Ok(Started { jid, outcome }),
        _ => Err(EngineError::Unanswered(format!("the wheel job {jid} did not end"))),
    }
}
