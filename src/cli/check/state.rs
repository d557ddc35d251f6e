//! Checks of the places where a gateway keeps its state.

use std::{fs::File, path::Path};

use indicatif::HumanBytes;
use rustix::fs::{Access, access};

use super::report::Finding;
use crate::{
    cluster::Restore,
    config::{IpcAddress, Places},
    db::{Db, MirrorFile, Pools, sql},
    events::ipc,
    identity::{Admin, Keyring},
    maintenance::{self, Size},
    returner,
};

/// Whether a gateway runs on this data folder.
pub fn is_in_use(data_dir: &Path) -> bool {
    File::open(data_dir.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Whether a folder, or else the nearest one above it that exists, can be written in.
fn writable(folder: &Path) -> Result<(), String> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        return Err(format!("{} is not a folder", nearest.display()));
    }
    access(nearest, Access::WRITE_OK | Access::EXEC_OK)
        .map_err(|error| format!("cannot write in {}: {error}", nearest.display()))
}

pub fn data_folder(path: &Path, is_running: bool) -> Finding {
    writable(path).map_err(|why| format!("{why}; choose another --data-dir"))?;
    let state = match (is_running, path.exists()) {
        (true, _) => "is in use by a running saltgate",
        (false, true) => "can be written in",
        (false, false) => "will be made",
    };
    Ok(format!("{} {state}", path.display()))
}

/// `None` for an SQLite database that is still to be made.
pub async fn connect(places: &Places) -> Result<Option<Db>, String> {
    if places.database.is_none() && !places.data_dir().join("saltgate.db").exists() {
        return Ok(None);
    }
    let db = Db::connect(places.database.as_deref(), &places.data_dir()).await;
    db.map(Some).map_err(|error| format!("{error}; see to the server, or to --database"))
}

pub async fn close(db: Option<Db>) {
    if let Some(db) = db {
        db.close().await;
    }
}

pub async fn database(db: Option<&Db>) -> Finding {
    const MAY_MIGRATE: &str =
        "SELECT NOT pg_is_in_recovery() AND COALESCE(has_schema_privilege(current_schema(), 'CREATE'), false)";
    let Some(db) = db else { return Ok("SQLite, which the first start makes".into()) };
    db.check_version().await.map_err(|error| error.to_string())?;
    match db.pools() {
        Pools::Sqlite { .. } => Ok("SQLite answers".into()),
        Pools::Postgres(_) => match sql(MAY_MIGRATE).one(db).await {
            Ok(true) => Ok("Postgres answers, and lets saltgate make its tables".into()),
            Ok(false) => Err("saltgate may not make tables: name the primary, and grant CREATE on the schema".into()),
            Err(error) => Err(error.to_string()),
        },
    }
}

pub async fn database_choice(places: &Places, db: Option<&Db>) -> Result<(), String> {
    let data_dir = places.data_dir();
    maintenance::check_before_opening(&data_dir, places.database.as_deref()).await.map_err(|why| why.to_string())?;
    let Some(db) = db else { return Ok(()) };
    let checked = maintenance::check_once_open(&data_dir, db).await.map_err(|error| error.to_string())?;
    checked.map_err(|why| why.to_string())
}

pub async fn size(db: &Db) -> Finding {
    /// With less room than for this many days, the check fails.
    const FEWEST_DAYS: f64 = 3.0;
    let size = Size::of(db).await.map_err(|error| error.to_string())?;
    let bytes = |count: i64| HumanBytes(count.unsigned_abs());
    let growth = match size.growth_a_day {
        None => "its growth is known once a gateway has run for an hour".into(),
        Some(growth) if growth <= 0 => "it does not grow".into(),
        Some(growth) => format!("it grows by {} a day", bytes(growth)),
    };
    let room = match (size.free_bytes, size.days_left()) {
        (None, _) => "Postgres does not tell what is free on its disk".into(),
        (Some(free), None) => format!("{} are free", HumanBytes(free)),
        (Some(free), Some(days)) => format!("{} are free, which lasts {days:.0} days at that rate", HumanBytes(free)),
    };
    let words = format!("the database takes {}; {growth}; {room}", bytes(size.bytes));
    match size.days_left().is_some_and(|days| days < FEWEST_DAYS) {
        true => Err(format!("{words}; make room, or lower --keep-jobs")),
        false => Ok(words),
    }
}

pub async fn mirror(db: &Db, data_dir: &Path) -> Result<(), String> {
    for name in ["accounts", "logouts", "rules", "purges"] {
        // A database that has not been set up has no mirror.
        let Ok(file) = MirrorFile::<serde_json::Value>::locate(db, data_dir, name).await else { break };
        file.read().await.map_err(|error| error.to_string())?;
    }
    Ok(())
}

pub async fn restore(db: &Db) -> Result<(), String> {
    // Before the first start of this release there is no such table.
    match Restore::unresolved(db).await {
        Ok(Some(Restore { went_back_to, .. })) => {
            Err(format!("the database has gone back to {went_back_to}, and its work is held; see `saltgate restore`"))
        }
        _ => Ok(()),
    }
}

pub async fn secret_file(places: &Places, db: Option<&Db>) -> Finding {
    let path = &places.secret_file();
    let mut set_up = None;
    if let Some(db) = db {
        // Before the first start there is no such table.
        set_up = sql("SELECT id FROM signing_keys").one::<i64>(db).await.ok().map(|_| db);
    }
    match (path.exists(), set_up) {
        (false, Some(_)) => Err(format!(
            "{} is missing: give --secret-file the file that the database was set up with, or run `saltgate secret reset`",
            path.display()
        )),
        (false, None) => writable(path).map(|()| format!("{} will be made", path.display())),
        (true, _) => {
            let keyring = Keyring::open(path).map_err(|error| error.to_string())?;
            let Some(db) = set_up else { return Ok(format!("{} can be used", path.display())) };
            let admin = Admin::new(db.clone()).mirrored_in(places.data_dir());
            admin.check_secret_file(&keyring).await.map_err(|error| error.to_string())?;
            Ok(format!("{} is the database's own", path.display()))
        }
    }
}

pub async fn returner(url: &str) -> Finding {
    let probed = returner::probe(url).await.map_err(|error| error.to_string())?;
    probed.map_err(|error| format!("{error}; see to the server, or to --returner"))?;
    Ok("it answers".into())
}

pub async fn bus_socket(address: &IpcAddress, is_running: bool) -> Finding {
    /// The longest path that a Unix socket can have.
    const MAX_PATH: usize = 107;
    let free = match address {
        _ if ipc::connect(address).await.is_ok() => match is_running {
            true => return Ok(format!("{address} answers")),
            false => Err("another program listens there".to_owned()),
        },
        IpcAddress::Unix(path) if path.as_os_str().len() > MAX_PATH => Err("the path is too long".to_owned()),
        IpcAddress::Unix(path) => writable(path.parent().unwrap_or(path)),
        IpcAddress::Tcp(address) => std::net::TcpListener::bind(address).map(drop).map_err(|error| error.to_string()),
    };
    free.map(|()| format!("{address} is free")).map_err(|why| format!("{address}: {why}; choose another with --ipc"))
}
