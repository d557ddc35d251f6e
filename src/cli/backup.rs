//! `saltgate backup`.

use std::path::PathBuf;

use indicatif::HumanBytes;

use super::Failure;
use crate::{
    config::Places,
    db::{Db, SQLITE_FILE},
    maintenance,
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// Where the copy goes. An earlier backup there is replaced
    file: PathBuf,

    #[command(flatten)]
    places: Places,
}

pub async fn run(Arguments { file, places }: Arguments) -> Result<(), Failure> {
    let data_dir = places.data_dir();
    if places.database.is_some() {
        return Err(Failure::usage("this copies SQLite: back Postgres up with its own tools, such as pg_dump"));
    }
    maintenance::check_before_opening(&data_dir, None).await?;
    if !data_dir.join(SQLITE_FILE).exists() {
        return Err(Failure::usage(format!("{} has no saltgate database: check --data-dir", data_dir.display())));
    }
    let db = Db::connect(None, &data_dir).await?;
    let outcome = maintenance::back_up(&db, &file).await;
    db.close().await;
    output!("{}: {}", file.display(), HumanBytes(outcome?));
    note!(
        "A restore also needs the secret file, {}. Keep that apart from the backups.",
        places.secret_file().display()
    );
    Ok(())
}
