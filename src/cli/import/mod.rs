//! `saltgate import`: job history from Salt's own stores, or all of saltgate's SQLite database.

mod importer;
mod pgjsonb;
mod sqlite;

use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;

use self::importer::Importer;
use super::Failure;
use crate::{
    app::{default_master_name, history_taps},
    cluster::Replica,
    config::Places,
    db::Db,
    engine::salt::{JobCache, MasterConfig},
    model::MasterName,
    returner,
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    #[command(flatten)]
    places: Places,

    /// The master whose jobs these are, as `saltgate masters` lists it [default: that of this --data-dir, else the only one, else the name that `serve` would take]
    #[arg(long, env = "SALTGATE_MASTER_NAME", value_name = "NAME", global = true, visible_alias = "master")]
    master_name: Option<MasterName>,

    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand, Debug)]
enum Source {
    /// From a master's job cache on disk
    #[command(name = "local_cache")]
    LocalCache {
        /// The folder `jobs` in the master's cachedir [default: that of --salt-config]
        dir: Option<PathBuf>,
    },
    /// From the tables of Salt's pgjsonb returner
    Pgjsonb {
        /// Their database: postgres://USER@HOST/DATABASE, with the password in it or in PGPASSWORD
        url: String,
    },
    /// All of a stopped gateway's SQLite database, into the empty Postgres of --database
    Sqlite {
        /// saltgate.db in its data folder, or a backup
        file: PathBuf,
    },
}

pub async fn run(Arguments { places, master_name, source }: Arguments) -> Result<(), Failure> {
    let start = async || {
        let data_dir = if places.database.is_some() { places.data_dir() } else { places.make_data_dir()? };
        let db = Db::open(places.database.as_deref(), &data_dir).await?;
        let master = match master_name.clone() {
            Some(name) => name,
            None => default_master(&db, &data_dir, &places).await?,
        };
        let unnamed = Replica::only_master(&db).await?.unwrap_or_else(MasterName::unknown);
        let store = returner::open(places.returner.as_deref(), &db, places.keep_jobs(), &unnamed).await?;
        Ok::<_, Failure>(Importer::new(store, history_taps(&db).await?, db, &places, master))
    };
    match source {
        Source::LocalCache { dir } => from_local_cache(job_cache(dir, &places).await?, start().await?).await,
        Source::Sqlite { file } => sqlite::run(&file, &places).await,
        Source::Pgjsonb { url } => pgjsonb::Tables::open(&url).await?.import(start().await?).await,
    }
}

async fn default_master(db: &Db, data_dir: &Path, places: &Places) -> Result<MasterName, Failure> {
    if let Some(name) = Replica::master_of(db, data_dir).await? {
        return Ok(name);
    } else if !Replica::all_masters(db).await?.is_empty() {
        return Ok(MasterName::unknown());
    }
    let master = places.salt_config.as_deref().map(MasterConfig::load).transpose()?;
    Ok(default_master_name(master.as_ref()))
}

async fn job_cache(dir: Option<PathBuf>, places: &Places) -> Result<JobCache, Failure> {
    let dir = match (dir, &places.salt_config) {
        (Some(dir), _) => dir,
        (None, Some(config)) => MasterConfig::load(config)?.cache_dir().join("jobs"),
        (None, None) => return Err(Failure::usage("name the job cache's folder, or give --salt-config")),
    };
    match tokio::fs::read_dir(&dir).await {
        Ok(_) => Ok(JobCache::new(dir)),
        Err(error) => Err(Failure::usage(format!("cannot read the job cache {}: {error}", dir.display()))),
    }
}

async fn from_local_cache(cache: JobCache, mut importer: Importer) -> Result<(), Failure> {
    let listed = cache.clone();
    let jids = spawn_blocking(move || listed.jids()).await?;
    importer.progress.set_length(jids.len() as u64);
    for jid in jids {
        let cache = cache.clone();
        match spawn_blocking(move || cache.read(&jid?)).await? {
            Ok(events) => importer.add_job(events).await?,
            Err(damage) => importer.skip(damage),
        }
        importer.progress.inc(1);
    }
    importer.finish().await
}
