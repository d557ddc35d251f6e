//! `saltgate serve`: the gateway.

use std::{io::IsTerminal, sync::Arc};

use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use super::Failure;
use crate::{
    app::{App, Plan},
    config::{LogFormat, Settings},
    http::Tls,
    model::Secret,
};

const ADMIN_PASSWORD: &str = "SALTGATE_ADMIN_PASSWORD";

pub async fn run(settings: Settings) -> Result<(), Failure> {
    let plan = Plan::new(&settings)?;
    let _flushes_the_log = start_logging(settings.log_format);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let reloads = reload_on(signal(SignalKind::hangup())?, plan.tls.clone());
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

    tokio::select! {
        outcome = app.run_until(stop()) => Ok(outcome?),
        () = reloads => Ok(()),
    }
}

/// Shown once. A password that was given is not shown: the line takes it from the environment.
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

async fn reload_on(mut hangup: Signal, tls: Option<Arc<Tls>>) {
    while hangup.recv().await.is_some() {
        let Some(tls) = tls.clone() else { continue };
        match tokio::task::spawn_blocking(move || tls.reload()).await {
            Ok(Err(error)) => tracing::error!(%error, "keeping the TLS certificate that is in use"),
            _ => tracing::info!("read the TLS certificate again"),
        }
    }
    std::future::pending().await
}

/// Lines are written by a thread of their own. None is dropped, since the audit records are among them.
fn start_logging(format: LogFormat) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().lossy(false).buffered_lines_limit(16_384).finish(std::io::stderr());
    let filter = EnvFilter::try_from_env("SALTGATE_LOG").unwrap_or_else(|_| EnvFilter::new("info,sqlx=warn"));
    let on_terminal = std::io::stderr().is_terminal();
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).with_ansi(on_terminal);
    // An embedder's own subscriber stays.
    let _ = if format == LogFormat::Text || (format == LogFormat::Auto && on_terminal) {
        logger.try_init()
    } else {
        logger.json().flatten_event(true).with_span_list(false).with_ansi(false).try_init()
    };
    guard
}
