//! Reads Salt's `local_cache`: a folder for each job, named by a hash of its jid, with one inside for each return.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest;
use md5::{Digest, Md5};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    catalog,
    disk::{self, FileError},
    events::is_inner_wheel_job,
};
use crate::model::{Jid, Map, RawEvent, Timestamp};

const LOAD: &str = ".load.p";

/// A file's time comes from a coarse clock, and on some file systems in whole seconds.
const FILE_TIME_SLACK: Duration = Duration::from_secs(1);

/// Every method blocks.
#[derive(Clone, Debug)]
pub struct JobCache {
    jobs_dir: PathBuf,
}

/// What could be read of a job, and what could not.
#[derive(Default)]
pub(super) struct Salvage {
    pub events: Vec<RawEvent>,
    pub damage: Vec<FileError>,
}

impl JobCache {
    /// `jobs_dir` is `jobs` in the master's `cachedir`.
    pub fn new(jobs_dir: PathBuf) -> Self {
        Self { jobs_dir }
    }

    /// Each job, in no order. An error names an entry that is damaged, or the cache itself if that is not there.
    pub fn jids(&self) -> Vec<Result<Jid, FileError>> {
        match fs::read_dir(&self.jobs_dir) {
            Ok(_) => self.jids_where(|_| true),
            Err(error) => vec![Err(FileError::new(&self.jobs_dir, error))],
        }
    }

    /// The jobs that began, or had a return, at about `since` or later.
    pub(super) fn jids_since(&self, since: Timestamp) -> Vec<Result<Jid, FileError>> {
        self.jids_where(|dir| written_at(dir).is_some_and(|time| time + FILE_TIME_SLACK >= since))
    }

    /// The events that told of a job: `new` where there was one, then each return. Empty for a job that is not there,
    /// and for one that the bus does not show either.
    pub fn read(&self, jid: &Jid) -> Result<Vec<RawEvent>, FileError> {
        let Salvage { events, damage } = self.salvage(jid, None);
        damage.into_iter().next().map_or(Ok(events), Err)
    }

    /// The minions of a published job that have a return here.
    pub(super) fn returned(&self, jid: &Jid) -> Vec<String> {
        let Some(dir) = self.folder_of(jid) else { return Vec::new() };
        let mut names = disk::names(&dir).unwrap_or_default();
        names.retain(|name| dir.join(name).is_dir());
        let is_published = || read_map(&dir.join(LOAD)).ok().flatten().is_some_and(|load| load["cmd"] == "publish");
        if names.len() > 1 && !is_published() { Vec::new() } else { names }
    }

    pub(super) fn salvage(&self, jid: &Jid, only: Option<Vec<String>>) -> Salvage {
        let Some(dir) = self.folder_of(jid) else { return Salvage::default() };
        let mut damage = Vec::new();
        let mut or_note = |read: Result<Option<Value>, FileError>| read.map_err(|error| damage.push(error)).ok()?;
        let load = or_note(read_map(&dir.join(LOAD))).unwrap_or_default();

        let mut events = Vec::new();
        if (load["cmd"] == "publish" || is_ssh(&load)) && only.as_ref().is_none_or(Vec::is_empty) {
            let minions = or_note(expected_minions(&dir)).unwrap_or_else(|| json!([]));
            let mut new = pick(&load, &["tgt_type", "tgt", "user", "fun", "arg"]);
            new.extend([("jid".into(), json!(jid)), ("minions".into(), minions), ("missing".into(), json!([]))]);
            new.extend(is_ssh(&load).then(|| ("ssh".into(), true.into())));
            events.push(RawEvent::new(format!("salt/job/{jid}/new"), new.into()).stamped(jid.time()));
        }
        // A runner's return stands under the master's id, and an id from the bus must not lead out of the folder.
        let only =
            only.filter(|only| load.get("cmd").is_some() && !only.iter().any(|id| id.contains('/') || id == ".."));
        for minion in only.or_else(|| disk::names(&dir).map_err(|error| damage.push(error)).ok()).unwrap_or_default() {
            match read_return(&dir.join(&minion)) {
                Ok(Some((answer, time))) => events.extend(return_events(jid, &load, &minion, answer, time)),
                Ok(None) => {}
                Err(error) => damage.push(error),
            }
        }
        Salvage { events, damage }
    }

    fn jids_where(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<Result<Jid, FileError>> {
        let inside = |dir: Result<PathBuf, FileError>| match dir.and_then(|dir| Ok((disk::names(&dir)?, dir))) {
            Ok((names, dir)) => names.into_iter().map(|name| Ok(dir.join(name))).collect(),
            Err(error) => vec![Err(error)],
        };
        let folders = inside(Ok(self.jobs_dir.clone())).into_iter().flat_map(inside);
        let wanted = folders.filter(|dir| dir.as_ref().map_or(true, |dir| is_wanted(dir)));
        wanted.map(|dir| self.jid_in(&dir?)).collect()
    }

    fn jid_in(&self, dir: &Path) -> Result<Jid, FileError> {
        let jid = match fs::read_to_string(dir.join("jid")).ok().and_then(|text| text.trim().parse().ok()) {
            Some(jid) => jid,
            None => Jid::deserialize(&read_map(&dir.join(LOAD))?.unwrap_or_default()["jid"])
                .map_err(|_| FileError::new(dir, "it holds no valid jid"))?,
        };
        match self.folder_of(&jid) {
            Some(_) => Ok(jid),
            None => Err(FileError::new(dir, format!("its name is no known hash of its jid {jid}"))),
        }
    }

    /// Trying each `hash_type` also finds the jobs from before that setting was changed.
    fn folder_of(&self, jid: &Jid) -> Option<PathBuf> {
        let jid = jid.as_str().as_bytes();
        let sha =
            [&digest::SHA256, &digest::SHA512, &digest::SHA384, &digest::SHA224, &digest::SHA1_FOR_LEGACY_USE_ONLY];
        let hashes = sha.into_iter().map(|algorithm| digest::digest(algorithm, jid).as_ref().to_vec());
        hashes
            .chain([Md5::digest(jid).to_vec()])
            .map(|hash| hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            .map(|hex| self.jobs_dir.join(&hex[..2]).join(&hex[2..]))
            .find(|dir| dir.is_dir())
    }
}

fn written_at(path: &Path) -> Option<Timestamp> {
    disk::modified(path).map(Timestamp::from)
}

fn read_map(path: &Path) -> Result<Option<Value>, FileError> {
    match disk::read_msgpack(path)? {
        Some(other) if !other.is_object() => Err(FileError::new(path, "it holds no map")),
        map => Ok(map),
    }
}

fn expected_minions(dir: &Path) -> Result<Option<Value>, FileError> {
    let mut minions = Vec::new();
    // Each syndic adds a list of its own.
    for entry in disk::optional(dir, fs::read_dir(dir))?.into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(".minions.") && name.ends_with(".p"))
            && let Some(Value::Array(more)) = disk::read_msgpack(&entry.path())?
        {
            minions.extend(more);
        }
    }
    Ok(Some(minions.into()))
}

fn read_return(dir: &Path) -> Result<Option<(Map, Timestamp)>, FileError> {
    let path = dir.join("return.p");
    let mut answer = match disk::read_msgpack(&path)? {
        None => return Ok(None),
        Some(Value::Object(answer)) if answer.contains_key("return") => answer,
        // Old masters stored the value alone.
        Some(value) => Map::from_iter([("return".to_owned(), value)]),
    };
    answer.extend(disk::read_msgpack(&dir.join("out.p"))?.map(|out| ("out".to_owned(), out)));
    Ok(written_at(&path).map(|time| (answer, time)))
}

/// The stored load has the caller's token in it, so only named fields are taken from it.
fn pick(from: &Value, keys: &[&str]) -> Map {
    keys.iter().filter_map(|&key| Some((key.to_owned(), from.get(key)?.clone()))).collect()
}

/// `salt-ssh` stores its load itself, with less in it than a publish, a minion or a runner does.
fn is_ssh(load: &Value) -> bool {
    let has = |key| load.get(key).is_some();
    has("tgt") && has("arg") && !has("cmd") && !has("id") && !has("return") && master_job_kind(load).is_none()
}

/// `salt-ssh` caches a host's whole output as the return: a minion's answer, or what a failed command printed.
fn ssh_answer(mut cached: Map) -> Map {
    let Some(Value::Object(mut answer)) = cached.get_mut("return").filter(|given| given.is_object()).map(Value::take)
    else {
        return cached.into_iter().chain([("success".to_owned(), false.into())]).collect();
    };
    let has_failed = answer.get("retcode").is_some_and(|code| code != 0) || answer.contains_key("_error");
    let printed = answer.get(if has_failed { "stderr" } else { "stdout" }).cloned().unwrap_or_default();
    answer.entry("return").or_insert(printed);
    answer.insert("success".into(), (!has_failed).into());
    answer.retain(|name, _| !["jid", "id", "fun", "cmd"].contains(&name.as_str()));
    answer
}

fn return_events(jid: &Jid, load: &Value, minion: &str, mut answer: Map, time: Timestamp) -> Vec<RawEvent> {
    if is_ssh(load) {
        answer = ssh_answer(answer);
    }
    // What a publish or a minion stores has a `cmd`, so no minion's return can pass for a runner's.
    if load.get("cmd").is_none()
        && !is_ssh(load)
        && let Some(data) = answer.get_mut("return").filter(|data| data["jid"] == jid.as_str())
        && let Some(kind) = master_job_kind(data)
    {
        return master_job_events(jid, kind, data.take(), time);
    }
    let mut data = pick(load, &["fun", "fun_args", "user", "metadata"]);
    if load["cmd"] == "publish" {
        data.extend(load.get("arg").map(|arg| ("fun_args".to_owned(), arg.clone())));
        data.extend(pick(&load["kwargs"], &["metadata"]));
    } else {
        data.extend(pick(load, &["arg", "tgt", "tgt_type", "schedule"]));
    }
    data.extend([("cmd".into(), json!("_return")), ("id".into(), json!(minion)), ("jid".into(), json!(jid))]);
    data.extend(answer);
    vec![RawEvent::new(format!("salt/job/{jid}/ret/{minion}"), data.into()).stamped(time)]
}

fn master_job_kind(data: &Value) -> Option<&'static str> {
    match data["fun"].as_str()?.split_once('.')?.0 {
        "runner" => Some("run"),
        "wheel" => Some("wheel"),
        _ => None,
    }
}

/// The cache holds the data of a runner's or a wheel's `ret` event as the return of the master.
fn master_job_events(jid: &Jid, kind: &str, data: Value, time: Timestamp) -> Vec<RawEvent> {
    let new = RawEvent::new(format!("salt/{kind}/{jid}/new"), pick(&data, &["fun", "jid", "user", "fun_args"]).into());
    if is_inner_wheel_job(&new) || catalog::is_look_up(&data, catalog::LOOK_UP_USER) {
        return Vec::new();
    }
    let ret = RawEvent::new(format!("salt/{kind}/{jid}/ret"), data);
    // The stored stamp is the one that `new` was given.
    vec![new.stamped(ret.stamp().unwrap_or(jid.time())), ret.stamped(time)]
}

#[cfg(test)]
mod tests {
    use super::{super::wire::msgpack, *};

    const JID: &str = "20261225040856123456";

    /// A cache of one job, with `hash` as the name of its folder.
    fn cache(hash: &str, files: &[(&str, Value)]) -> (tempfile::TempDir, JobCache) {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join(&hash[..2]).join(&hash[2..]);
        for (name, value) in files {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            fs::write(dir.join(name), msgpack::encode(value)).unwrap();
        }
        fs::write(dir.join("jid"), JID).unwrap();
        let cache = JobCache::new(root.path().to_owned());
        (root, cache)
    }

    const SHA256: &str = "b0f6eb89b7bf9f36b55f1f72ea06f8dc69a6572edcb6ec90e8746750ac8feab5";
    const SHA1: &str = "59b95a668b02646c8edeffcb7f4ad7fa3680f0b3";
    const MD5: &str = "2dc0b93ed345e61c7643233cf028b604";

    fn tags(events: &[RawEvent]) -> Vec<String> {
        events.iter().map(|event| event.tag.replace(JID, "JID")).collect()
    }

    #[test]
    fn a_published_job_reads_as_its_events_without_the_token_under_each_hash_type() {
        let load = json!({"cmd": "publish", "fun": "test.echo", "arg": ["hi"], "user": "ann", "tgt": "*",
                          "kwargs": {"token": "secret", "metadata": {"a": 1}}});
        let files =
            [(LOAD, load), (".minions.p", json!(["a", "b"])), ("a/return.p", json!({"return": "hi", "retcode": 0}))];
        for hash in [SHA256, SHA1, MD5] {
            let (_root, cache) = cache(hash, &files);
            let events = cache.read(cache.jids()[0].as_ref().unwrap()).unwrap();
            assert_eq!(tags(&events), ["salt/job/JID/new", "salt/job/JID/ret/a"]);
            assert_eq!(events[0].data["minions"], json!(["a", "b"]));
            let expected = json!({"fun_args": ["hi"], "user": "ann", "metadata": {"a": 1}, "return": "hi"});
            assert_eq!(Value::from(pick(&events[1].data, &["fun_args", "user", "metadata", "return"])), expected);
            assert!(!json!(events).to_string().contains("secret"));
        }
    }

    #[test]
    fn each_kind_of_job_comes_out_under_its_own_tags() {
        for (cmd, fun, user, expected) in [
            (None, "runner.test.arg", "ann", &["salt/run/JID/new", "salt/run/JID/ret"][..]),
            (None, "wheel.key.list_all", "ann", &["salt/wheel/JID/new", "salt/wheel/JID/ret"]),
            (None, "wheel.key.list_all", "UNKNOWN", &[]),
            (None, "runner.doc.runner", catalog::LOOK_UP_USER, &[]),
            (Some("_return"), "runner.test.arg", "ann", &["salt/job/JID/ret/m"]),
        ] {
            let load = cmd.map_or(json!({}), |cmd| json!({"cmd": cmd}));
            let answer = json!({"return": {"fun": fun, "jid": JID, "user": user, "return": 1}});
            let (_root, cache) = cache(SHA256, &[(LOAD, load), ("m/return.p", answer)]);
            assert_eq!(tags(&cache.read(&JID.parse().unwrap()).unwrap()), expected);
        }
    }

    #[test]
    fn damage_is_named_and_the_rest_is_salvaged() {
        let (root, cache) = cache(SHA256, &[("a/return.p", json!(1)), ("b/return.p", json!(2))]);
        fs::write(cache.folder_of(&JID.parse().unwrap()).unwrap().join("a/return.p"), b"\x85").unwrap();
        fs::create_dir_all(root.path().join("zz/stray")).unwrap();
        let jids = cache.jids();
        let [Ok(jid), Err(stray)] = &jids[..] else { panic!("{jids:?}") };
        assert!(stray.to_string().contains("zz/stray"));
        assert!(cache.read(jid).unwrap_err().to_string().contains("a/return.p"));
        assert_eq!(tags(&cache.salvage(jid, None).events), ["salt/job/JID/ret/b"]);
    }

    #[test]
    fn the_returns_of_some_minions_are_read_without_the_others() {
        let files = [(LOAD, json!({"cmd": "publish"})), ("a/return.p", json!(1)), ("b/return.p", json!(2))];
        let (_root, cache) = cache(SHA256, &files);
        let salvage = cache.salvage(&JID.parse().unwrap(), Some(vec!["b".into(), "late".into()]));
        assert_eq!(tags(&salvage.events), ["salt/job/JID/ret/b"]);
    }
}
