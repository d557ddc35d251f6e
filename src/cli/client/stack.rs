//! `saltgate stack`.

use std::{collections::HashSet, path::PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Failure, Parameters,
    connection::{Connection, Options},
    output::{block, print, print_json, print_table, progress, text},
    read_document,
};
use crate::model::EventId;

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
    /// Create a stack, or update it if it is there, and wait for the end
    Apply {
        /// Its name [default: the one in the file, else the file's own]
        name: Option<String>,
        #[command(flatten)]
        source: Source,
        /// Show what it would do, and run nothing
        #[arg(long)]
        preview: bool,
        /// Do not wait
        #[arg(long = "async")]
        detach: bool,
        /// It waits anyway
        #[arg(long, hide = true, conflicts_with = "detach")]
        wait: bool,
    },
    /// Check a template, and give its order of work
    Validate(Source),
    /// List stacks
    List,
    /// Show a stack
    Show(Named),
    /// Delete a stack's resources, in reverse
    Delete {
        #[command(flatten)]
        named: Named,
        /// As an admin: run no delete, and leave the resources as they are
        #[arg(long)]
        force: bool,
    },
    /// As an admin: become a stack's owner, or hand it to someone else
    TakeOver {
        #[command(flatten)]
        named: Named,
        /// The new owner, such as key:ci [default: you]
        #[arg(long, value_name = "EAUTH:NAME")]
        to: Option<crate::model::User>,
    },
    /// Go on from what failed
    Retry(Named),
}

#[derive(clap::Args, Debug)]
struct Named {
    /// The stack
    name: String,
    /// Do nothing unless the stack has this id, as `show` and `list` print it
    #[arg(long)]
    id: Option<String>,
    /// Show each resource's progress, to the end
    #[arg(long)]
    wait: bool,
}

impl Named {
    async fn send(&self, gateway: &Connection, method: Method, action: Option<&str>) -> Result<Value, Failure> {
        let path: Vec<_> = ["stacks", &self.name].into_iter().chain(action).collect();
        gateway.send(gateway.request(method, &path).query(&[("id", &self.id)])).await
    }
}

#[derive(clap::Args, Debug)]
struct Source {
    /// A template, or a whole request with `name` and `template`, in YAML or JSON; - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    parameters: Parameters,
}

impl Source {
    fn request(&self) -> Result<Value, Failure> {
        let document = read_document(&self.file)?;
        let mut request = if document.get("template").is_some() { document } else { json!({"template": document}) };
        if !(request["parameters"].is_object() || request["parameters"].is_null()) {
            return Err(Failure::usage(format!("{}: parameters must be a map", self.file.display())));
        }
        self.parameters.put_into(&mut request["parameters"])?;
        Ok(request)
    }
}

pub async fn run(Arguments { action, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let tells_outcome = !matches!(action, Action::TakeOver { .. });
    let is_retry = matches!(action, Action::Retry(_));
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
        Action::Apply { name, source, preview, detach, .. } => {
            let Some(stack) = apply(&gateway, name, &source, preview, options.json).await? else { return Ok(()) };
            let goal = goal_of(&stack);
            (stack, !detach, Some(goal))
        }
        Action::Show(named) => (named.send(&gateway, Method::GET, None).await?, named.wait, None),
        Action::TakeOver { named, to } => {
            let request =
                gateway.request(Method::POST, &["stacks", &named.name, "take-over"]).query(&[("id", &named.id)]);
            (gateway.send(request.json(&json!({"to": to.map(|user| user.to_string())}))).await?, false, None)
        }
        Action::Delete { named, force } => {
            let request = gateway.request(Method::DELETE, &["stacks", &named.name]).query(&[("id", &named.id)]);
            (
                gateway.send(request.query(&[("force", force.then_some(true))])).await?,
                named.wait,
                Some("DELETE_COMPLETE"),
            )
        }
        Action::Retry(named) => {
            let stack = named.send(&gateway, Method::POST, Some("retry")).await?;
            let goal = goal_of(&stack);
            (stack, named.wait, Some(goal))
        }
    };
    if wait {
        stack = follow(&gateway, &stack, is_retry, options.json).await?;
    }
    if options.json {
        print_json(&stack)
    } else {
        show(&stack)
    }
    // If someone deletes the stack during its create, it ends as DELETE_COMPLETE, which is not the goal.
    let status = text(&stack["status"]);
    let has_failed =
        status.ends_with("FAILED") || (status.ends_with("COMPLETE") && goal.is_some_and(|goal| goal != status));
    if has_failed && tells_outcome { Err(Failure::new("")) } else { Ok(()) }
}

/// Of what has just begun.
fn goal_of(stack: &Value) -> &'static str {
    let status = text(&stack["status"]);
    ["DELETE_COMPLETE", "UPDATE_COMPLETE"]
        .into_iter()
        .find(|goal| status.starts_with(&goal[..6]))
        .unwrap_or("CREATE_COMPLETE")
}

/// `None` after a preview.
async fn apply(
    gateway: &Connection,
    name: Option<String>,
    source: &Source,
    preview: bool,
    as_json: bool,
) -> Result<Option<Value>, Failure> {
    let mut request = source.request()?;
    let of_file = || Some(source.file.file_stem().filter(|stem| *stem != "-")?.to_string_lossy().into_owned());
    let name = name.or_else(|| request["name"].as_str().map(str::to_owned)).or_else(of_file);
    let name = name.ok_or_else(|| Failure::usage("give the stack a name"))?;
    request["name"] = name.as_str().into();
    let plan = match gateway.find(&["stacks", &name]).await?.filter(|stack| stack["status"] != "DELETE_COMPLETE") {
        Some(stack) => {
            let update = gateway.request(Method::PUT, &["stacks", &name]).query(&[("id", text(&stack["id"]))]);
            gateway.send(update.query(&[("preview", preview)]).json(&request)).await?
        }
        None if !preview => gateway.post(&["stacks"], &request).await?,
        None => {
            gateway.post(&["stacks", "validate"], &request).await?;
            let resources = request["template"]["resources"].as_object().into_iter().flatten();
            json!({"changes": Value::from_iter(resources.map(|(name, _)| (name.clone(), "create")))})
        }
    };
    match plan["changes"].as_object() {
        None => return Ok(Some(plan)),
        Some(_) if as_json => print_json(&plan),
        Some(changes) => print_table(
            ["RESOURCE", "CHANGE"],
            changes.iter().map(|(name, change)| [text(&json!(name)), text(change)]).collect(),
        ),
    }
    Ok(None)
}

async fn follow(gateway: &Connection, stack: &Value, is_retry: bool, quiet: bool) -> Result<Value, Failure> {
    let name = text(&stack["name"]);
    let phase = text(&stack["status"]).replace("IN_PROGRESS", "");
    // What came before an update, a delete or a retry is no news.
    let is_update = phase == "UPDATE_";
    let is_delete = phase == "DELETE_";
    let began =
        stack["updated_at"].as_str().and_then(|time| time.parse().ok()).filter(|_| is_update || is_delete || is_retry);
    let after = began.map(|time| EventId::before(time).to_string()).unwrap_or_default();
    let bar =
        progress(stack["resources"].as_object().map_or(0, |resources| resources.len() as u64), format!("stack {name}"));
    let resources = stack["resources"].as_object().into_iter().flatten();
    let is_done = |resource: &Value| resource["status"] == format!("{phase}COMPLETE");
    let mut done =
        HashSet::<_>::from_iter(resources.filter(|(_, own)| is_retry && is_done(own)).map(|(name, _)| name.clone()));
    let on_event = |_: &str, data: &Value| {
        let (status, Some(resource)) = (text(&data["status"]), data["resource"].as_str()) else { return };
        match status.strip_prefix(&phase).or_else(|| status.strip_prefix("CREATE_").filter(|_| is_update)) {
            Some("COMPLETE" | "FAILED") => done.insert(resource.to_owned()),
            _ => done.remove(resource),
        };
        bar.set_position(done.len() as u64);
        if !quiet {
            bar.suspend(|| note!("{}: {status}{}", text(&data["resource"]), reason(data)));
        }
    };
    let is_over = |now: &Value| now["id"] != stack["id"] || !text(&now["status"]).ends_with("IN_PROGRESS");
    let last = gateway.follow(&["stacks", &name], after, on_event, is_over).await?;
    if last["id"] != stack["id"] {
        return Err(Failure::new(format!("stack {name} was deleted, and another stack has taken its name")));
    }
    Ok(last)
}

fn reason(of: &Value) -> String {
    if of["reason"].is_string() { format!(" ({})", text(&of["reason"])) } else { String::new() }
}

fn show(stack: &Value) {
    print(&format!("{}: {}{}", text(&stack["name"]), text(&stack["status"]), reason(stack)));
    print(&format!("id: {}", text(&stack["id"])));
    let rows = stack["resources"].as_object().into_iter().flatten().map(|(name, resource)| {
        let why = match &resource["waiting"] {
            Value::Null => text(&resource["reason"]),
            waiting => format!("waits for {} until {}", text(&waiting["tag"]), text(&waiting["deadline"])),
        };
        [text(&json!(name)), text(&resource["status"]), text(&resource["jid"]), why]
    });
    print_table(["RESOURCE", "STATUS", "JID", "REASON"], rows.collect());
    if stack["outputs"].as_object().is_some_and(|outputs| !outputs.is_empty()) {
        print(&format!("outputs:\n{}", block(&stack["outputs"])));
    }
}

async fn list(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let stacks = gateway.all_items(&["stacks"]).await?;
    if as_json {
        print_json(&json!({"items": stacks, "next": null}));
    } else {
        let rows =
            stacks.iter().map(|stack| ["name", "status", "user", "updated_at", "id"].map(|field| text(&stack[field])));
        print_table(["NAME", "STATUS", "USER", "UPDATED", "ID"], rows.collect());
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
