//! `saltgate stack`.

use std::{collections::HashSet, io::Read, path::PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Failure,
    connection::{Connection, Options},
    output::{block, print, print_json, print_table, progress, text},
};
use crate::model::yaml;

#[derive(clap::Args, Debug)]
#[command(after_help = "Exit status: 0 complete or under way, 1 failed, 2 wrong or refused, 3 no answer.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// Create a stack from a template
    Create {
        /// Its name, unless the file has one
        name: Option<String>,
        #[command(flatten)]
        source: Source,
        /// Delete what was made if a resource fails
        #[arg(long)]
        rollback: bool,
        /// Show each resource's progress, to the end
        #[arg(long)]
        wait: bool,
    },
    /// Check a template, and give its order of work
    Validate(Source),
    /// List stacks
    List,
    /// Show a stack
    Show(Named),
    /// Delete a stack's resources, in reverse
    Delete(Named),
    /// Go on from what failed
    Retry(Named),
}

#[derive(clap::Args, Debug)]
struct Named {
    /// The stack
    name: String,
    /// Show each resource's progress, to the end
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args, Debug)]
struct Source {
    /// A template, or a whole request with `name` and `template`, in YAML or JSON; - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Set a parameter
    #[arg(short, long = "parameter", value_name = "KEY=VALUE")]
    parameters: Vec<String>,
}

impl Source {
    fn request(&self) -> Result<Value, Failure> {
        let unusable = |why: &dyn std::fmt::Display| Failure::usage(format!("{}: {why}", self.file.display()));
        let mut text = String::new();
        let read = match self.file.to_str() {
            Some("-") => std::io::stdin().read_to_string(&mut text),
            _ => std::fs::File::open(&self.file).and_then(|mut file| file.read_to_string(&mut text)),
        };
        read.map_err(|error| unusable(&error))?;
        let document = yaml::parse(&text).map_err(|error| unusable(&error))?;
        let mut request = if document.get("template").is_some() { document } else { json!({"template": document}) };
        if !(request["parameters"].is_object() || request["parameters"].is_null()) {
            return Err(unusable(&"parameters must be a map"));
        }
        for parameter in &self.parameters {
            let (name, value) =
                parameter.split_once('=').ok_or_else(|| Failure::usage("write a parameter as KEY=VALUE"))?;
            // The gateway reads the text by the type that the template declares.
            request["parameters"][name] = value.into();
        }
        Ok(request)
    }
}

pub async fn run(Arguments { action, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let (mut stack, wait, goal) = match action {
        Action::List => return list(&gateway, options.json).await,
        Action::Validate(source) => return validate(&gateway, &source, options.json).await,
        Action::Create { name, source, rollback, wait } => {
            let mut request = source.request()?;
            if let Some(name) = name {
                request["name"] = name.into();
            }
            if rollback {
                request["rollback"] = true.into();
            }
            (gateway.post(&["stacks"], &request).await?, wait, Some("CREATE_COMPLETE"))
        }
        Action::Show(Named { name, wait }) => (gateway.get(&["stacks", &name]).await?, wait, None),
        Action::Delete(Named { name, wait }) => {
            (gateway.send(gateway.request(Method::DELETE, &["stacks", &name])).await?, wait, Some("DELETE_COMPLETE"))
        }
        Action::Retry(Named { name, wait }) => {
            let stack = gateway.post(&["stacks", &name, "retry"], &json!({})).await?;
            let goal = if text(&stack["status"]).starts_with("DELETE") { "DELETE_COMPLETE" } else { "CREATE_COMPLETE" };
            (stack, wait, Some(goal))
        }
    };
    if wait {
        stack = follow(&gateway, &stack, options.json).await?;
    }
    if options.json {
        print_json(&stack)
    } else {
        show(&stack)
    }
    // A create that someone deleted meanwhile ends as complete too.
    let status = text(&stack["status"]);
    let has_failed =
        status.ends_with("FAILED") || (status.ends_with("COMPLETE") && goal.is_some_and(|goal| goal != status));
    if has_failed { Err(Failure::new("")) } else { Ok(()) }
}

async fn follow(gateway: &Connection, stack: &Value, quiet: bool) -> Result<Value, Failure> {
    let name = text(&stack["name"]);
    let phase = text(&stack["status"]).replace("IN_PROGRESS", "");
    let bar =
        progress(stack["resources"].as_object().map_or(0, |resources| resources.len() as u64), format!("stack {name}"));
    let mut done = HashSet::new();
    let on_event = |_: &str, data: &Value| {
        let (status, Some(resource)) = (text(&data["status"]), data["resource"].as_str()) else { return };
        match status.strip_prefix(&phase) {
            Some("COMPLETE" | "FAILED") => done.insert(resource.to_owned()),
            _ => done.remove(resource),
        };
        bar.set_position(done.len() as u64);
        if !quiet {
            bar.suspend(|| eprintln!("{}: {status}{}", text(&data["resource"]), reason(data)));
        }
    };
    gateway.follow(&["stacks", &name], on_event, |stack| !text(&stack["status"]).ends_with("IN_PROGRESS")).await
}

fn reason(of: &Value) -> String {
    if of["reason"].is_string() { format!(" ({})", text(&of["reason"])) } else { String::new() }
}

fn show(stack: &Value) {
    print(&format!("{}: {}{}", text(&stack["name"]), text(&stack["status"]), reason(stack)));
    let rows = stack["resources"].as_object().into_iter().flatten().map(|(name, resource)| {
        [text(&json!(name)), text(&resource["status"]), text(&resource["jid"]), text(&resource["reason"])]
    });
    print_table(["RESOURCE", "STATUS", "JID", "REASON"], rows.collect());
    if stack["outputs"].as_object().is_some_and(|outputs| !outputs.is_empty()) {
        print(&format!("outputs:\n{}", block(&stack["outputs"])));
    }
}

async fn list(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let (mut stacks, mut cursor) = (Vec::new(), None);
    loop {
        let page = gateway.send(gateway.request(Method::GET, &["stacks"]).query(&[("cursor", &cursor)])).await?;
        stacks.extend(page["items"].as_array().cloned().unwrap_or_default());
        cursor = page["next"].as_str().map(str::to_owned);
        if cursor.is_none() {
            break;
        }
    }
    if as_json {
        print_json(&json!({"items": stacks, "next": null}));
    } else {
        let rows = stacks.iter().map(|stack| ["name", "status", "user", "updated_at"].map(|field| text(&stack[field])));
        print_table(["NAME", "STATUS", "USER", "UPDATED"], rows.collect());
    }
    Ok(())
}

async fn validate(gateway: &Connection, source: &Source, as_json: bool) -> Result<(), Failure> {
    let verdict = gateway.post(&["stacks", "validate"], &source.request()?).await?;
    if as_json {
        print_json(&verdict);
    } else {
        let steps = verdict["order"].as_array().into_iter().flatten().zip(1..);
        steps.for_each(|(resources, step)| print(&format!("{step}. {}", text(resources))));
    }
    Ok(())
}
