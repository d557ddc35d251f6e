//! `saltgate secret`: the key that signs tokens.

use super::{Failure, database::database};
use crate::{
    config::Places,
    identity::{Admin, Keyring},
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Have every replica sign tokens with a new key. Sessions go on
    Rotate,
    /// After a secret file was lost or has leaked: tie the database to the present one. All sessions end
    Reset,
}

pub async fn run(Arguments { action, places }: Arguments) -> Result<(), Failure> {
    let path = places.secret_file();
    if matches!(action, Action::Rotate) && !path.exists() {
        return Err(Failure::usage(format!("there is no {}: give the gateway's --secret-file", path.display())));
    }
    let admin = Admin::new(database(&places).await?).mirrored_in(places.data_dir());
    let keyring = Keyring::open(&path)?;
    match action {
        Action::Rotate => {
            admin.check_secret_file(&keyring).await?;
            admin.rotate(&keyring, false).await?;
            note!("New tokens are signed with a new key. Those given out before work until they expire.");
        }
        Action::Reset => {
            admin.rotate(&keyring, true).await?;
            note!("All sessions have ended. Restart every replica with {} as its secret file.", path.display());
        }
    }
    Ok(())
}
