//! `saltgate action`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::Method;
use serde_json::Value;

use super::{
    connection::{Connection, Options},
    exit,
    follow::Follower,
    input::{Parameters, name_of_file, read_document},
    output::{print, print_json, print_table, print_yaml, printable, text},
    received::Received,
    report::Format,
};
use crate::{
    actions::Run,
    api::{
        actions::{ActionDocument, ActionRun},
        page::{Limit, Page, PageQuery},
        wait::Seconds,
    },
    cli::Failure,
};

/// How many of a schedule's runs `show` lists.
const SHOWN_RUNS: usize = 10;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate action apply -f actions/\n  saltgate action run restart-web -p host=web1"
)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand, Debug)]
enum Verb {
    /// Save actions from files. Each has the name in its field `name`, or else that of its file
    Apply {
        /// A file in YAML or JSON, or a folder of such files; - for standard input; may be repeated
        #[arg(short, long = "file", value_name = "PATH", required = true)]
        files: Vec<PathBuf>,
    },
    /// List the actions that you may run
    List,
    /// Show an action, and what became of its schedule's last times
    Show { name: String },
    /// Run an action, and follow its job
    #[command(after_help = exit::HELP)]
    Run {
        name: String,
        #[command(flatten)]
        parameters: Parameters,
        /// Print the jid, and do not wait
        #[arg(long = "async")]
        detach: bool,
        /// A repeat with this key runs nothing, and gets the first one's job
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Remove an action
    Remove { name: String },
}

pub async fn run(Arguments { verb, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    match verb {
        Verb::Apply { files } => apply(&gateway, &files, options.json).await,
        Verb::List => list(&gateway, options.json).await,
        Verb::Show { name } => show(&gateway, &name, options.json).await,
        Verb::Run { name, parameters, detach, idempotency_key, format } => {
            let run = ActionRun { parameters: parameters.values()?, wait: Some(Seconds(Duration::ZERO)) };
            let mut request = gateway.request(Method::POST, &["actions", &name, "run"]).json(&run);
            if let Some(key) = idempotency_key {
                request = request.header("idempotency-key", key);
            }
            let follower = Follower { gateway: &gateway, format: &format, as_json: options.json };
            follower.start(gateway.send(request), detach).await
        }
        Verb::Remove { name } => {
            gateway.execute(gateway.request(Method::DELETE, &["actions", &name])).await?;
            note!("Removed the action {}.", printable(&name));
            Ok(())
        }
    }
}

async fn list(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let page = gateway.all_pages::<Page<ActionDocument>>(|| gateway.request(Method::GET, &["actions"])).await?;
    let row = |action: &ActionDocument| {
        [text(&action.name), text(&action.call.get("fun")), text(&action.next_run()), text(&action.description)]
    };
    match as_json {
        true => print_json(&page),
        false => print_table(["NAME", "FUNCTION", "NEXT RUN", "DESCRIPTION"], page.items.iter().map(row).collect()),
    }
    Ok(())
}

async fn show(gateway: &Connection, name: &str, as_json: bool) -> Result<(), Failure> {
    let action: Received<ActionDocument> = gateway.get(&["actions", name]).await?;
    if as_json {
        print_json(&action);
        return Ok(());
    }
    let mut action = action.into_inner();
    // The table below begins with it.
    let last_run = action.last_run.take();
    print_yaml(&action);
    if last_run.is_some() {
        let query = PageQuery { limit: Limit::new(SHOWN_RUNS).unwrap_or_default(), cursor: None };
        let runs: Page<Run> = gateway.query(&["actions", name, "runs"], &query).await?;
        let row = |run: &Run| [text(&run.due_at), text(&run.outcome), text(&run.jid), text(&run.reason)];
        print_table(["DUE", "OUTCOME", "JID", "REASON"], runs.items.iter().map(row).collect());
    }
    Ok(())
}

struct ActionFile {
    name: String,
    path: PathBuf,
    /// It is sent as it was written, since the gateway names every fault in it.
    document: Value,
}

/// One that is refused does not keep the others from being saved.
async fn apply(gateway: &Connection, paths: &[PathBuf], as_json: bool) -> Result<(), Failure> {
    let mut status = 0;
    for ActionFile { name, path, document } in read_actions(paths)? {
        let request = gateway.request(Method::PUT, &["actions", &name]).json(&document);
        match gateway.send::<Received<ActionDocument>>(request).await {
            Ok(saved) if as_json => print_json(&saved),
            Ok(saved) => match saved.next_run() {
                Some(time) => print(&format!("saved {name}; it runs next at {time}")),
                None => print(&format!("saved {name}")),
            },
            Err(failure) => {
                note!("saltgate: {}: {failure}", path.display());
                status = status.max(failure.status());
            }
        }
    }
    if status == 0 { Ok(()) } else { Err(Failure::new("").with_status(status)) }
}

fn read_actions(paths: &[PathBuf]) -> Result<Vec<ActionFile>, Failure> {
    let mut actions = Vec::<ActionFile>::new();
    for path in paths.iter().map(|path| files_in(path)).collect::<Result<Vec<_>, _>>()?.concat() {
        let mut document = read_document(&path)?;
        let own = document.as_object_mut().and_then(|fields| fields.shift_remove("name")).map(|name| text(&name));
        let name = own.or_else(|| name_of_file(&path));
        let name = name.ok_or_else(|| Failure::usage("an action on standard input needs the field `name`"))?;
        if let Some(other) = actions.iter().find(|other| other.name == name) {
            let both = format!("{} and {}", other.path.display(), path.display());
            return Err(Failure::usage(format!("{both} are both the action {name}")));
        }
        actions.push(ActionFile { name, path, document });
    }
    Ok(actions)
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_action = |file: &PathBuf| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden
            && file
                .extension()
                .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|own| end.eq_ignore_ascii_case(own)))
    };
    let mut files = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(is_action);
    files.sort();
    if files.is_empty() {
        Err(Failure::usage(format!("{} has no .yaml, .yml or .json file", path.display())))
    } else {
        Ok(files)
    }
}
