//! `saltgate serve`: the gateway.

mod log;

use std::sync::Arc;

use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Failure;
use crate::{
    app::{App, Plan},
    config::Settings,
    engine::salt::SaltEngine,
    identity::Identity,
    model::Secret,
};

const ADMIN_PASSWORD: &str = "SALTGATE_ADMIN_PASSWORD";

pub async fn run(settings: Settings) -> Result<(), Failure> {
    let plan = Plan::new(&settings)?;
    let _flushes_the_log = log::start(settings.log_format)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    if let Some(master) = &plan.master {
        master
            .caveats()
            .into_iter()
            .for_each(|(setting, follows)| tracing::warn!(setting, follows, "a setting of the master limits saltgate"));
        SaltEngine::hindrances(master.clone())
            .into_iter()
            .for_each(|(part, why)| tracing::warn!(part, why, "saltgate is hindered on this host"));
    }
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let given_password = std::env::var(ADMIN_PASSWORD).ok().filter(|password| !password.is_empty());
    let app = tokio::select! {
        app = App::start(settings, &plan, given_password.as_deref().map(Secret::from)) => app?,
        () = stop() => return Ok(()),
    };
    let welcome = app
        .new_admin_password
        .as_ref()
        .map(|password| welcome(&app.url, given_password.is_none().then(|| password.expose())));
    // Not `println!`, which panics when nobody reads any more.
    let _ = std::io::Write::write_all(
        &mut std::io::stdout(),
        format!("saltgate is listening on {}\n{}", app.url, welcome.unwrap_or_default()).as_bytes(),
    );
    tracing::info!(url = app.url, version = env!("CARGO_PKG_VERSION"), "listening");

    let reloads = reload_on(hangup, &plan, app.identity.clone());
    tokio::select! {
        outcome = app.run_until(stop()) => Ok(outcome?),
        () = reloads => Ok(()),
    }
}

/// The text of the first start. It never shows a password that was given: its command reads that from the environment.
fn welcome(url: &str, random_password: Option<&str>) -> String {
    let url = url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]");
    let (told, login) = match random_password {
        Some(password) => (
            format!("The user admin has the password {password} (it is not shown again)."),
            format!("-d '{}'", json!({"username": "admin", "password": password})),
        ),
        None => (
            format!("The user admin has the password in {ADMIN_PASSWORD}."),
            format!("-d username=admin -d eauth=local --data-urlencode \"password=${ADMIN_PASSWORD}\""),
        ),
    };
    format!(
        "{told} The console is at {url}/ui. Run a first job:\n\n\
         curl -s {url}/v1/local -d '{{\"tgt\": \"*\", \"fun\": \"test.ping\"}}' \
         -H \"Authorization: Bearer $(curl -s {url}/v1/login {login} | cut -d'\"' -f4)\"\n\n"
    )
}

async fn reload_on(mut hangup: Signal, plan: &Plan, identity: Arc<Identity>) {
    while hangup.recv().await.is_some() {
        let identity = identity.clone();
        let master = plan.master.clone();
        let mistakes = tokio::task::spawn_blocking(move || {
            identity.directories.reload(master.as_ref().map(|master| &*master.dir))
        })
        .await
        .unwrap_or_default();
        mistakes.iter().for_each(|error| tracing::error!(%error, "keeping the permissions that are in use"));
        if mistakes.is_empty() {
            tracing::info!("read the permissions again");
        }
        let Some(tls) = plan.tls.clone() else { continue };
        match tokio::task::spawn_blocking(move || tls.reload()).await {
            Ok(Err(error)) => tracing::error!(%error, "keeping the TLS certificate that is in use"),
            _ => tracing::info!("read the TLS certificate again"),
        }
    }
    std::future::pending().await
}
