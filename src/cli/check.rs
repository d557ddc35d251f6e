//! `saltgate check`: tries each setting and connection, and says what to fix. It changes nothing.

mod peers;
mod report;
mod state;

use self::report::Report;
use super::Failure;
use crate::{app::Plan, config::Settings, engine::salt::SaltEngine, identity::check_oidc};

pub async fn run(settings: Settings) -> Result<(), Failure> {
    let mut report = Report::default();
    let places = &settings.places;
    let is_running = state::is_in_use(&places.data_dir());
    report.add("data folder", state::data_folder(&places.data_dir(), is_running));
    let db = report.unless_failed("database", state::connect(places).await);
    if let Some(db) = &db {
        report.add("database", state::database(db.as_ref()).await);
    }
    let db = db.flatten();
    if let Err(why) = state::database_choice(places, db.as_ref()).await {
        report.add("database", Err(why));
    }
    if let Some(db) = &db {
        report.add("size", state::size(db).await);
        report.unless_failed("restore", state::restore(db).await);
        report.unless_failed("mirror", state::mirror(db, &places.data_dir()).await);
    }
    report.add("secret file", state::secret_file(places, db.as_ref()).await);
    if let Some(url) = &places.returner {
        report.add("returner", state::returner(url).await);
    }
    state::close(db).await;
    report.add("bus socket", state::bus_socket(&places.ipc(), is_running).await);

    if let Some(master) = report.unless_failed("master's config", Plan::master(&settings)) {
        if let Some(http) = report.unless_failed("master's config", Plan::http(&settings, master.as_deref())) {
            edge(&mut report, &settings, &http.salt_api, is_running).await;
            if http.enabled_clients.has_none() {
                Report::line("note", "netapi_enable_clients", "is empty, so salt-api's routes run no call");
            }
        }
        if let Some(master) = master {
            let (requests, events) = peers::master(master.clone()).await;
            report.add("master's request port", requests);
            report.add("master's event socket", events);
            report.add("master's key", peers::master_key(&master));
            master.caveats().into_iter().for_each(|(setting, follows)| Report::line("note", setting, follows));
            SaltEngine::hindrances(master).into_iter().for_each(|(part, why)| Report::line("note", part, why));
        }
    }
    if let Some(finding) = check_oidc(&settings.auth).await.transpose() {
        report.add("OIDC provider", finding);
    }
    match report.failures {
        0 => Ok(()),
        count => Err(Failure::new(format!("{count} of the checks failed"))),
    }
}

async fn edge(report: &mut Report, settings: &Settings, salt_api: &crate::http::SaltApi, is_running: bool) {
    if let Some(address) = report.unless_failed("listen address", Plan::listen(settings, salt_api)) {
        let tls = Plan::tls(settings, salt_api, address).map(|tls| tls.is_some());
        report.add("listen address", peers::listen_address(address, matches!(tls, Ok(true)), is_running).await);
        let described = |is_on| if is_on { "the certificate and its key match" } else { "off: plain HTTP" };
        report.add("TLS", tls.map(|is_on| described(is_on).into()).map_err(|error| error.to_string()));
    }
    for (setting, path) in salt_api.files() {
        let readable = std::fs::File::open(path).map(|_| path.display().to_string());
        report.add(setting, readable.map_err(|error| format!("cannot read {}: {error}", path.display())));
    }
    for (setting, why) in &salt_api.ignored {
        Report::line("ignored", setting, why);
    }
}
