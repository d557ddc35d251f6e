//! What a stranger meets first: the README, the example config, the API's document, and the shape of the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use parking_lot::Mutex;
use regex::Regex;

use crate::harness::{
    Gateway, Process, free_port,
    gateway::{ADMIN_PASSWORD, saltgate},
    services::{program, python, stdout_of},
};

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

pub fn captures(pattern: &str, text: &str) -> Vec<String> {
    // In a debug build, compiling a pattern takes far longer than matching it.
    static COMPILED: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    let regex = COMPILED.lock().entry(pattern.into()).or_insert_with(|| Regex::new(pattern).unwrap().into()).clone();
    regex.captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[tokio::test]
async fn the_quick_start_works_as_it_is_written_and_so_does_the_printed_curl_line() {
    let readme = fs::read_to_string(project("README.md")).unwrap();
    let section = &captures(r"(?s)## Quick start(.*?)\n## ", &readme)[0];
    let [serve, client] = &captures(r"(?s)```sh\n(.*?)```", section)[..] else { panic!("two terminals") };
    let home = tempfile::tempdir().unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let installed = Path::new(env!("CARGO_BIN_EXE_saltgate")).parent().unwrap().display();
    let terminal = |commands: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", commands]).env_clear().env("PATH", format!("{installed}:/usr/bin:/bin"));
        // Only so that it keeps clear of a real saltgate on this machine.
        shell.env("HOME", home.path()).env("SALTGATE_DATA_DIR", home.path().join("data"));
        shell.env("SALTGATE_LISTEN", &address).env("SALTGATE_URL", format!("http://{address}"));
        shell
    };

    let mut server = Process::spawn(&mut terminal(serve));
    let curl = format!("curl {}", server.printed("curl ").await);
    assert!(stdout_of(&mut terminal(&curl)).contains(r#""status":"succeeded","return":true"#));
    let password = &captures(r"has the password (\S+)", &server.stdout())[0];
    let printed = stdout_of(terminal(client).env("SALTGATE_PASSWORD", password));
    assert!(printed.contains("    Linux\n") && printed.matches("succeeded").count() == 3, "{printed}");
}

#[test]
fn openapi_yaml_is_what_the_code_describes() {
    let is_current =
        stdout_of(saltgate().arg("openapi")) == fs::read_to_string(project("openapi.yaml")).unwrap().trim();
    assert!(is_current, "run `cargo run -- openapi > openapi.yaml`");
}

#[tokio::test]
async fn a_client_from_a_stock_generator_logs_in_and_runs_a_job_and_a_rollout() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let generator = program("openapi-python-client");
    let mut generate = Command::new(&generator);
    generate.args(["generate", "--meta=none", "--output-path=generated", "--path"]).arg(project("openapi.yaml"));
    stdout_of(generate.current_dir(gateway.scratch()));
    let script = r#"
import sys
from generated import AuthenticatedClient, Client
from generated.api.calls import run_local
from generated.api.jobs import list_jobs
from generated.api.session import login
from generated.models import Credentials, LocalCall

url, password = sys.argv[1:]
session = login.sync(client=Client(url), body=Credentials(username="admin", password=password))
client = AuthenticatedClient(url, session.token)
job = run_local.sync(client=client, body=LocalCall(tgt="*", fun="test.echo", arg=["hi"]))
print(job.status, job.results["minion1"].return_, list_jobs.sync(client=client).items[0].jid == job.jid)
job = run_local.sync(client=client, body=LocalCall(tgt="*", fun="test.retcode", arg=[1], batch=[1, "50%"], max_failures=0))
print(job.status, *(result.status for result in job.results.additional_properties.values()))
"#;
    // The generator's own environment has the libraries that its clients need.
    let mut python = Command::new(generator.with_file_name("../tools/bin/python"));
    python.args(["-c", script, gateway.url(), ADMIN_PASSWORD]).current_dir(gateway.scratch());
    assert_eq!(stdout_of(&mut python).trim(), "succeeded hi True\nfailed failed cancelled cancelled");
}

#[test]
fn the_example_config_has_every_setting_with_a_value_that_is_taken() {
    let example = fs::read_to_string(project("packaging/saltgate.toml")).unwrap();
    let mut flags =
        BTreeSet::from_iter(captures(r"(?m)^ +--([a-z-]+)", &stdout_of(saltgate().args(["serve", "--help"]))));
    flags.remove("config");
    let settings = captures(r"(?m)^#([a-z_]+) = ", &example);
    assert_eq!(settings.iter().map(|name| name.replace('_', "-")).collect::<BTreeSet<_>>(), flags);

    let all_set = tempfile::NamedTempFile::new().unwrap();
    fs::write(&all_set, Regex::new(r"(?m)^#([a-z])").unwrap().replace_all(&example, "$1").as_bytes()).unwrap();
    stdout_of(saltgate().arg("openapi").env("SALTGATE_CONFIG", all_set.path()));
}

#[test]
fn imports_point_down_the_table_of_the_architecture() {
    let page = fs::read_to_string(project("docs/architecture.md")).unwrap();
    let rows = captures(r"(?m)^\| (`[a-z][^|]*) \|", &page);
    let levels = Vec::from_iter(rows.iter().map(|row| captures(r"`([a-z_]+)/?`", row)));
    let level = |module: &str| levels.iter().position(|names| names.iter().any(|name| name == module));
    for file in files_below(&project("src")).iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs")) {
        let top = file.strip_prefix(project("src")).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main", "fuzzing"].contains(&module) {
            continue;
        }
        let own = level(module).unwrap_or_else(|| panic!("the table lacks {module}"));
        let source = fs::read_to_string(file).unwrap();
        let grouped = captures(r"(?s)use crate::\{(.*?)\};", &source)
            .into_iter()
            .flat_map(|list| captures(r"(?:^|,)\s*([a-z_]+)::", &list));
        for used in captures(r"crate::([a-z_]+)", &source).into_iter().chain(grouped) {
            assert!(level(&used).is_none_or(|theirs| theirs >= own), "{} imports {used}", file.display());
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(stdout_of(python().args(["scripts/circles.py", "src"])), "");
}

#[test]
fn a_circle_is_found_even_through_a_re_export() {
    let source = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(source.path().join(name), text).unwrap();
    write("lib.rs", "mod egg; mod hen; pub use self::{egg::Egg, hen::Hen};");
    write("egg.rs", "use super::Hen; pub struct Egg(Box<Hen>);");
    write("hen.rs", "pub struct Hen(Vec<crate::egg::Egg>);");

    let output = python().arg("scripts/circles.py").arg(source.path()).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).starts_with("circle: egg.rs, hen.rs\n"), "{output:?}");
}

#[test]
fn a_fast_test_cannot_start_a_lab() {
    let refusal = python().args(["-m", "lab", "postgres"]).env("LAB_FORBIDDEN", "1").output().unwrap();
    assert!(!refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains("tests/slow.txt"));
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let pages = files_below(&project("docs")).into_iter().chain(["README.md", "CONTRIBUTING.md"].map(project));
    for page in pages.filter(|page| page.extension().is_some_and(|kind| kind == "md")) {
        for link in captures(r"\]\(([^):]+)\)", &fs::read_to_string(&page).unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let headings = captures(r"(?m)^#+ (.*)", &fs::read_to_string(&target).unwrap_or_default());
            let slug = |heading: &String| {
                heading.to_lowercase().replace(' ', "-").replace(|c: char| c != '-' && !c.is_alphanumeric(), "")
            };
            assert!(
                target.exists() && (anchor.is_empty() || headings.iter().any(|heading| slug(heading) == anchor)),
                "{link} in {}",
                page.display()
            );
        }
    }
}
