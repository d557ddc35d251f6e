//! `saltgate action`.

use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Failure, Parameters,
    connection::{Connection, Options},
    follow::Follower,
    output::{print, print_json, print_table, print_yaml, printable, text},
    read_document,
    report::Format,
};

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
    #[command(after_help = super::EXIT_STATUS)]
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
        Verb::Apply { files } => return apply(&gateway, &files, options.json).await,
        Verb::List => {
            let actions = gateway.all_items(&["actions"]).await?;
            let row = |action: &Value| {
                [&action["name"], &action["call"]["fun"], &action["next_runs"][0], &action["description"]].map(text)
            };
            match options.json {
                true => print_json(&json!({"items": actions, "next": null})),
                false => {
                    print_table(["NAME", "FUNCTION", "NEXT RUN", "DESCRIPTION"], actions.iter().map(row).collect())
                }
            }
        }
        Verb::Show { name } if options.json => print_json(&gateway.get(&["actions", &name]).await?),
        Verb::Show { name } => show(&gateway, &name).await?,
        Verb::Run { name, parameters, detach, idempotency_key, format } => {
            let mut body = json!({"parameters": {}, "wait": 0});
            parameters.put_into(&mut body["parameters"])?;
            let request = gateway.request(Method::POST, &["actions", &name, "run"]).json(&body);
            let request = idempotency_key.iter().fold(request, |request, key| request.header("idempotency-key", key));
            return Follower { gateway: &gateway, format: &format, as_json: options.json }
                .start(gateway.send(request), detach)
                .await;
        }
        Verb::Remove { name } => {
            gateway.send(gateway.request(Method::DELETE, &["actions", &name])).await?;
            note!("Removed the action {}.", printable(&name));
        }
    }
    Ok(())
}

async fn show(gateway: &Connection, name: &str) -> Result<(), Failure> {
    let mut action = gateway.get(&["actions", name]).await?;
    let has_runs = action.as_object_mut().and_then(|fields| fields.shift_remove("last_run")).is_some();
    print_yaml(&action);
    if has_runs {
        let runs =
            gateway.send(gateway.request(Method::GET, &["actions", name, "runs"]).query(&[("limit", 10)])).await?;
        let row = |run: &Value| ["due_at", "outcome", "jid", "reason"].map(|field| text(&run[field]));
        print_table(
            ["DUE", "OUTCOME", "JID", "REASON"],
            runs["items"].as_array().into_iter().flatten().map(row).collect(),
        );
    }
    Ok(())
}

/// One that is refused does not keep the others from being saved.
async fn apply(gateway: &Connection, paths: &[PathBuf], as_json: bool) -> Result<(), Failure> {
    let mut actions = Vec::<(String, PathBuf, Value)>::new();
    for path in paths.iter().map(|path| files_in(path)).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
        let mut action = read_document(&path)?;
        let own = action.as_object_mut().and_then(|fields| fields.shift_remove("name")).map(|name| text(&name));
        let name = own.or_else(|| Some(path.file_stem().filter(|stem| *stem != "-")?.to_string_lossy().into()));
        let name = name.ok_or_else(|| Failure::usage("an action on standard input needs the field `name`"))?;
        if let Some((_, other, _)) = actions.iter().find(|(known, ..)| *known == name) {
            return Err(Failure::usage(format!(
                "{} and {} are both the action {name}",
                other.display(),
                path.display()
            )));
        }
        actions.push((name, path, action));
    }
    let mut status = 0;
    for (name, path, action) in actions {
        match gateway.send(gateway.request(Method::PUT, &["actions", &name]).json(&action)).await {
            Ok(saved) if as_json => print_json(&saved),
            Ok(saved) if saved["next_runs"][0].is_null() => print(&format!("saved {name}")),
            Ok(saved) => print(&format!("saved {name}; it runs next at {}", text(&saved["next_runs"][0]))),
            Err(failure) => {
                note!("saltgate: {}: {failure}", path.display());
                status = status.max(failure.status());
            }
        }
    }
    if status == 0 { Ok(()) } else { Err(Failure::new("").with_status(status)) }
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
