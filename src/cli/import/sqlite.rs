//! `saltgate import sqlite`.

use std::path::Path;

use crate::{cli::Failure, config::Places, db::Db, maintenance};

pub async fn run(file: &Path, places: &Places) -> Result<(), Failure> {
    let url =
        places.database.as_deref().ok_or_else(|| Failure::usage("give --database, the Postgres to move it to"))?;
    if !file.is_file() {
        return Err(Failure::usage(format!("there is no file {}", file.display())));
    }
    let target = Db::open(Some(url), Path::new("")).await?;
    let copied = |table: &str, rows| {
        if rows > 0 {
            output!("{table}: {rows}");
        }
    };
    let outcome = maintenance::transfer(file, &target, copied).await;
    outcome.map_err(|why| Failure::new(format!("nothing of {} was imported: {why}", file.display())))?;
    note!(
        "All is in Postgres now. Start the gateway with this --database, and with the same data folder and secret file."
    );
    Ok(())
}
