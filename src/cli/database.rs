//! Opens a gateway's database, for the commands that work on its host.

use super::Failure;
use crate::{
    config::Places,
    db::{Db, SQLITE_FILE},
};

/// For a command that only asks. `None` where no place was named, and the usual one has no database.
pub async fn existing_database(places: &Places) -> Result<Option<Db>, Failure> {
    let is_named = places.database.is_some() || places.is_data_dir_given();
    if is_named || places.data_dir().join(SQLITE_FILE).exists() { database(places).await.map(Some) } else { Ok(None) }
}

/// A mistyped folder must not get a database of its own, whose keys no gateway would know.
pub async fn database(places: &Places) -> Result<Db, Failure> {
    let data_dir = places.data_dir();
    if places.database.is_none() && !data_dir.join(SQLITE_FILE).exists() {
        let is_own =
            |entry: std::io::Result<std::fs::DirEntry>| entry.is_ok_and(|entry| entry.path() == places.secret_file());
        if places.is_data_dir_given() && !std::fs::read_dir(&data_dir).is_ok_and(|mut entries| entries.all(is_own)) {
            let advice =
                "check --data-dir and --database; for a gateway that has never run, make an empty folder first";
            return Err(Failure::usage(format!("{} has no saltgate database: {advice}", data_dir.display())));
        }
        note!("Making a new database in {}. Only a gateway with that --data-dir will know it.", data_dir.display());
        places.make_data_dir()?;
    }
    Ok(Db::open(places.database.as_deref(), &data_dir).await?)
}
