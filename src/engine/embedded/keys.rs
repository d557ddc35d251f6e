//! Which minions are accepted. They have no real keys: a key is only its state.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const FILE: &str = "minion-keys.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    Accepted,
    Pending,
    Rejected,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyStates {
    unaccepted: BTreeMap<String, KeyState>,
}

impl KeyStates {
    pub fn of(&self, id: &str) -> KeyState {
        self.unaccepted.get(id).copied().unwrap_or(KeyState::Accepted)
    }
}

pub struct Keys {
    path: PathBuf,
    current: Mutex<Arc<KeyStates>>,
    /// Held while the file is written, so that readers of `current` need not wait for the disk.
    writing: Mutex<()>,
}

impl Keys {
    /// Blocks. A file that cannot be read is an error, since ignoring it would accept rejected minions.
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(FILE);
        let states = match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(states) => states,
            Err(error) if error.kind() == io::ErrorKind::NotFound => KeyStates::default(),
            Err(error) => {
                let advice = "repair it, or remove it to accept every minion";
                return Err(io::Error::new(error.kind(), format!("{}: {error}; {advice}", path.display())));
            }
        };
        Ok(Self { path, current: Mutex::new(Arc::new(states)), writing: Mutex::new(()) })
    }

    pub fn states(&self) -> Arc<KeyStates> {
        self.current.lock().clone()
    }

    /// Changes to `to` those of `ids` whose state is in `from`, and returns them. Blocks until that is on disk.
    pub fn change(&self, mut ids: Vec<String>, from: &[KeyState], to: KeyState) -> io::Result<Vec<String>> {
        let _writing = self.writing.lock();
        let mut states = KeyStates::clone(&self.states());
        ids.retain(|id| from.contains(&states.of(id)));
        if !ids.is_empty() {
            states.unaccepted.extend(ids.iter().map(|id| (id.clone(), to)));
            states.unaccepted.retain(|_, state| *state != KeyState::Accepted);
            self.save(&states)?;
            *self.current.lock() = Arc::new(states);
        }
        Ok(ids)
    }

    fn save(&self, states: &KeyStates) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        let mut file = fs::File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(states)?)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)?;
        fs::File::open(self.path.with_file_name("."))?.sync_all()
    }
}
