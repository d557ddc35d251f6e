//! `saltgate stack`.

use std::{collections::HashSet, path::PathBuf};

use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::{
    connection::{Connection, Options},
    events,
    input::{Parameters, bad_file, name_of_file, read_document},
    output::{block, print, print_json, print_table, printable, progress, text},
    received::Received,
    stack_approvals,
};
use crate::{
    api::{
        page::Page,
        stacks::{
            DeleteQuery, Handover, IdQuery, StackDocument, StackOrder, StackPreview, StackRequest, StatusChange,
            SummaryDocument, UpdateQuery,
        },
    },
    cli::Failure,
    model::{EventId, RawEvent},
    stacks::{AWAITS_APPROVAL, Plan, Status},
};

type Stack = Received<StackDocument>;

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

#[derive(clap::Args, Debug)]
struct Source {
    /// A template, or a whole request with `name` and `template`, in YAML or JSON; - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    parameters: Parameters,
}

impl Named {
    fn request(&self, gateway: &Connection, method: Method, action: Option<&str>) -> RequestBuilder {
        let path = Vec::from_iter(["stacks", &self.name].into_iter().chain(action));
        gateway.request(method, &path).query(&IdQuery { id: self.id.clone() })
    }
}

impl Source {
    fn request(&self) -> Result<StackRequest, Failure> {
        let document = read_document(&self.file)?;
        let mut request = match document.get("template") {
            Some(_) => serde_path_to_error::deserialize(document).map_err(|error| bad_file(&self.file, error))?,
            None => StackRequest { template: document, ..StackRequest::default() },
        };
        request.parameters.get_or_insert_default().extend(self.parameters.values()?);
        Ok(request)
    }
}

pub async fn run(Arguments { action, options }: Arguments) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let as_json = options.json;
    let is_retry = matches!(action, Action::Retry(_));
    let (mut stack, wait, goal): (Stack, _, _) = match action {
        Action::List => return list(&gateway, as_json).await,
        Action::Validate(source) => return validate(&gateway, &source, as_json).await,
        Action::TakeOver { named, to } => {
            let handover = Handover { to: to.map(|user| user.to_string()) };
            let request = named.request(&gateway, Method::POST, Some("take-over")).json(&handover);
            return gateway.send(request).await.map(|stack| show(&stack, as_json));
        }
        Action::Create { name, source, rollback, wait } => {
            let mut request = source.request()?;
            request.name = name.or(request.name);
            request.rollback = rollback.then_some(true).or(request.rollback);
            (gateway.post(&["stacks"], &request).await?, wait, Some(Status::CreateComplete))
        }
        Action::Apply { name, source, preview, detach, .. } => {
            let application = Application::new(&gateway, name, &source).await?;
            if preview {
                return application.preview(&gateway, as_json).await;
            }
            let stack = application.start(&gateway).await?;
            let goal = goal_of(stack.overview.status);
            (stack, !detach, Some(goal))
        }
        Action::Show(named) => (gateway.send(named.request(&gateway, Method::GET, None)).await?, named.wait, None),
        Action::Delete { named, force } => {
            let request =
                named.request(&gateway, Method::DELETE, None).query(&DeleteQuery { force: force.then_some(true) });
            (gateway.send(request).await?, named.wait, Some(Status::DeleteComplete))
        }
        Action::Retry(named) => {
            let stack: Stack = gateway.send(named.request(&gateway, Method::POST, Some("retry"))).await?;
            let goal = goal_of(stack.overview.status);
            (stack, named.wait, Some(goal))
        }
    };
    if wait {
        stack = follow(&gateway, &stack, is_retry, as_json).await?;
    }
    show(&stack, as_json);
    if has_failed(stack.overview.status, goal) { Err(Failure::new("")) } else { Ok(()) }
}

/// Where a create, an update or a delete ends if it succeeds.
fn goal_of(status: Status) -> Status {
    use Status::*;
    match status {
        Pending | CreateInProgress | CreateComplete | CreateFailed => CreateComplete,
        UpdateInProgress | UpdateComplete | UpdateFailed => UpdateComplete,
        DeleteInProgress | DeleteComplete | DeleteFailed => DeleteComplete,
    }
}

fn has_failed(status: Status, goal: Option<Status>) -> bool {
    use Status::*;
    match status {
        CreateFailed | UpdateFailed | DeleteFailed => true,
        // A create that is rolled back, or whose stack someone deletes, ends as DELETE_COMPLETE.
        CreateComplete | UpdateComplete | DeleteComplete => goal.is_some_and(|goal| goal != status),
        Pending | CreateInProgress | UpdateInProgress | DeleteInProgress => false,
    }
}

/// What `stack apply` sends: an update if the stack is there, and else a create.
struct Application {
    name: String,
    request: StackRequest,
    /// The id of the stack that has the name now.
    existing: Option<String>,
}

impl Application {
    async fn new(gateway: &Connection, name: Option<String>, source: &Source) -> Result<Self, Failure> {
        let mut request = source.request()?;
        request.name = name.or(request.name).or_else(|| name_of_file(&source.file));
        let name = request.name.clone().ok_or_else(|| Failure::usage("give the stack a name"))?;
        let found = gateway.find::<StackDocument>(&["stacks", &name]).await?.map(|stack| stack.overview);
        let existing = found.filter(|stack| stack.status != Status::DeleteComplete).map(|stack| stack.id);
        Ok(Self { name, request, existing })
    }

    fn update(&self, gateway: &Connection, preview: bool) -> RequestBuilder {
        let query = UpdateQuery { preview: Some(preview), id: self.existing.clone() };
        gateway.request(Method::PUT, &["stacks", &self.name]).query(&query).json(&self.request)
    }

    async fn start(&self, gateway: &Connection) -> Result<Stack, Failure> {
        match self.existing {
            Some(_) => gateway.send(self.update(gateway, false)).await,
            None => gateway.post(&["stacks"], &self.request).await,
        }
    }

    async fn preview(&self, gateway: &Connection, as_json: bool) -> Result<(), Failure> {
        let preview: Received<StackPreview> = if self.existing.is_some() {
            gateway.send(self.update(gateway, true)).await?
        } else {
            gateway.post::<StackOrder>(&["stacks", "validate"], &self.request).await?;
            let resources = self.request.template["resources"].as_object().into_iter().flatten();
            StackPreview { changes: resources.map(|(name, _)| (name.clone(), Plan::Create)).collect() }.into()
        };
        let rows = preview.changes.iter().map(|(name, change)| [text(name), text(change)]);
        match as_json {
            true => print_json(&preview),
            false => print_table(["RESOURCE", "CHANGE"], rows.collect()),
        }
        Ok(())
    }
}

async fn follow(gateway: &Connection, stack: &StackDocument, is_retry: bool, quiet: bool) -> Result<Stack, Failure> {
    let began = &stack.overview;
    let name = printable(&began.name);
    let is_update = began.status == Status::UpdateInProgress;
    // The events from before an update, a delete or a retry are not shown again.
    let has_history = is_update || is_retry || began.status == Status::DeleteInProgress;
    let after = has_history.then(|| EventId::before(began.updated_at));
    let goal = goal_of(began.status);
    // An update also creates resources.
    let is_part = |status| goal_of(status) == goal || (is_update && goal_of(status) == Status::CreateComplete);
    let is_done = |status: Status| is_part(status) && status != Status::Pending && !status.is_in_progress();

    let bar = progress(stack.resources.len() as u64, format!("stack {name}"));
    let left_alone = stack.resources.iter().filter(|(_, resource)| is_retry && resource.status == goal);
    let mut done = HashSet::<_>::from_iter(left_alone.map(|(name, _)| name.clone()));
    let asked = tokio::sync::Notify::new();
    let on_event = |event: RawEvent| {
        let Ok(StatusChange { resource: Some(resource), status, reason }) = StatusChange::deserialize(&event.data)
        else {
            return;
        };
        if reason.as_deref() == Some(AWAITS_APPROVAL) {
            asked.notify_one();
        } else if !quiet {
            bar.suspend(|| note!("{}: {status}{}", printable(&resource), in_brackets(reason.as_deref())));
        }
        match is_done(status) {
            true => done.insert(resource),
            false => done.remove(&resource),
        };
        bar.set_position(done.len() as u64);
    };
    let path = ["stacks", &began.name];
    let is_over = |now: &Stack| now.overview.id != began.id || !now.overview.status.is_in_progress();
    let look_up = || gateway.request(Method::GET, &path);
    let last = tokio::select! {
        last = events::follow(gateway, &path, after, on_event, look_up, is_over) => last?,
        never = stack_approvals::tell(gateway, stack, &asked, &bar) => match never {},
    };
    if last.overview.id != began.id {
        return Err(Failure::new(format!("stack {name} was deleted, and another stack has taken its name")));
    }
    Ok(last)
}

fn in_brackets(reason: Option<&str>) -> String {
    reason.map(|reason| format!(" ({})", printable(reason))).unwrap_or_default()
}

fn show(stack: &Stack, as_json: bool) {
    if as_json {
        return print_json(stack);
    }
    let overview = &stack.overview;
    print(&format!("{}: {}{}", text(&overview.name), overview.status, in_brackets(overview.reason.as_deref())));
    print(&format!("id: {}", text(&overview.id)));
    let rows = stack.resources.iter().map(|(name, resource)| {
        let why = match &resource.waiting {
            Some(waiting) => format!("waits for {} until {}", text(&waiting.tag), waiting.deadline),
            None => text(&resource.reason),
        };
        [text(name), text(&resource.status), text(&resource.jid), why]
    });
    print_table(["RESOURCE", "STATUS", "JID", "REASON"], rows.collect());
    if !overview.outputs.is_empty() {
        print(&format!("outputs:\n{}", block(&Value::Object(overview.outputs.clone()))));
    }
}

async fn list(gateway: &Connection, as_json: bool) -> Result<(), Failure> {
    let page = gateway.all_pages::<Page<SummaryDocument>>(|| gateway.request(Method::GET, &["stacks"])).await?;
    let rows = page.items.iter().map(|SummaryDocument { overview: stack, .. }| {
        [text(&stack.name), text(&stack.status), text(&stack.user), text(&stack.updated_at), text(&stack.id)]
    });
    match as_json {
        true => print_json(&page),
        false => print_table(["NAME", "STATUS", "USER", "UPDATED", "ID"], rows.collect()),
    }
    Ok(())
}

async fn validate(gateway: &Connection, source: &Source, as_json: bool) -> Result<(), Failure> {
    let verdict: Received<StackOrder> = gateway.post(&["stacks", "validate"], &source.request()?).await?;
    match as_json {
        true => print_json(&verdict),
        false => {
            verdict.order.iter().zip(1..).for_each(|(resources, step)| print(&format!("{step}. {}", text(resources))))
        }
    }
    Ok(())
}
