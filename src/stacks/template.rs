//! Reads a request for a stack, and finds every fault that does not depend on its sender. Nothing here does I/O.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    error::StackError,
    graph::{Graph, Node, Work},
    lifecycle::Verb,
};
use crate::model::document::{self, Faults, Path, clip};
use crate::{
    events::{Hidden, MASK},
    model::{Client, Map},
    template::{
        Attributes, Expression, FillError, Filled, NAME_RULE, Parameter, Parameters, Reader, Scope, TaskTemplate,
        is_name,
    },
};

const MAX_RESOURCES: usize = 10_000;
const TASKS: [&str; 3] = ["create", "update", "delete"];

/// A request to create or update a stack. It may run only if it has no faults.
pub struct Request {
    pub name: Option<String>,
    pub rollback: bool,
    pub template: Template,
    /// Each call, with its path, filled in as far as it can be before anything has run.
    pub calls: Vec<(String, Filled)>,
    pub faults: Faults,
    /// The whole request as JSON, with its hidden values.
    pub source: String,
}

/// A template with the values of its parameters.
pub struct Template {
    pub graph: Arc<Graph>,
    pub secrets: Vec<String>,
    pub hidden: Hidden,
    /// In the order of the graph's nodes.
    resources: Vec<Tasks>,
    parameters: Parameters,
    /// The resources whose attributes the outputs take, and those whose attributes anything takes.
    pub outputs_read: BTreeSet<usize>,
    pub all_read: BTreeSet<usize>,
    names: IndexSet<String>,
    outputs: Vec<(String, Expression)>,
}

/// In the order of [`TASKS`], and of [`Verb`].
type Tasks = [Option<TaskTemplate>; 3];

impl Request {
    /// Fails only for text that is not JSON or YAML, and for a template in a string that `check_size` refuses.
    pub fn parse(
        text: &str,
        is_json: bool,
        check_size: impl Fn(&str) -> Result<(), String>,
    ) -> Result<Self, StackError> {
        let mut faults = Faults::default();
        let root = Path::Root;
        let mut body = document::read(text, is_json, &mut faults).map_err(StackError::Unreadable)?;
        if let Some(file) = body["template"].as_str() {
            let read = check_size(file).and_then(|()| document::read(file, false, &mut faults));
            body =
                with_file(body, read.map_err(|why| StackError::Unreadable(why.replacen("the body", "template", 1)))?);
        } else if body.get("resources").is_some() && body.get("template").is_none() {
            body = json!({"template": body});
        }
        faults.check_fields(&body, root, &["name", "template", "parameters", "rollback"]);
        let name: Option<String> = faults.field(&body, root, "name", "a string");
        match name.as_deref() {
            Some("validate") => faults.add("name", "this name is a route's"),
            Some(name) if !is_name(name) => faults.add("name", NAME_RULE),
            _ => {}
        }
        let written = &body["template"];
        let path = root.key("template");
        faults.check_fields(written, path, &["description", "parameters", "resources", "outputs", "rollback"]);
        let rollback =
            [(&body, root), (written, path)].map(|(map, path)| faults.field(map, path, "rollback", "true or false"));
        let mut parameters = Parameters::declare(&written["parameters"], path.key("parameters"), &mut faults);
        parameters.assign(&body["parameters"], &mut faults);
        let template = Template::read(written, path, parameters, &mut faults);
        let calls = template.check_ahead(&mut faults);
        let name = name.or_else(|| (!body["name"].is_null()).then(String::new));
        Ok(Self { name, rollback: rollback.contains(&Some(true)), template, calls, faults, source: body.to_string() })
    }
}

/// A file holds a bare template, or a whole request. The request's own fields and parameters override the file's.
fn with_file(around: Value, file: Value) -> Value {
    let mut request = if file.get("template").is_some() { file } else { json!({"template": file}) };
    for (name, value) in around.as_object().into_iter().flatten().filter(|(name, _)| *name != "template") {
        match (&mut request[name], value) {
            (Value::Object(own), Value::Object(given)) => own.extend(given.clone()),
            (own, given) => *own = given.clone(),
        }
    }
    request
}

impl Template {
    fn read(written: &Value, path: Path, parameters: Parameters, faults: &mut Faults) -> Self {
        let resources_path = path.key("resources");
        let entries: Vec<_> = faults.entries(&written["resources"], resources_path).take(MAX_RESOURCES + 1).collect();
        if entries.len() > MAX_RESOURCES {
            faults.add(resources_path, format_args!("a stack has {MAX_RESOURCES} resources at most"));
        } else if written.is_object() && written["resources"].is_null() {
            faults.add(resources_path, "is missing");
        }
        let names = entries.iter().map(|(name, _)| (*name).clone()).collect();
        let mut reader =
            Reader { parameters: &parameters, resources: &names, faults, reads: BTreeSet::new(), is_in_step: false };
        let read = |(index, (name, resource)): (usize, (&String, _))| {
            read_resource(index, name, resource, resources_path.key(name), &mut reader)
        };
        let (nodes, resources): (Vec<_>, Vec<_>) = entries.into_iter().enumerate().map(read).unzip();

        let outputs_path = path.key("outputs");
        let outputs = reader.faults.entries(&written["outputs"], outputs_path);
        let outputs = outputs.map(|(name, value)| (name.clone(), reader.read(value, outputs_path.key(name)))).collect();
        let outputs_read = reader.reads;
        let tasks = resources.iter().flatten().flatten();
        let all_read = tasks.flat_map(|task| &task.reads).chain(&outputs_read).copied().collect();

        let graph = Arc::new(Graph { nodes });
        for cycle in graph.cycles() {
            let names: Vec<_> = graph.names(&cycle).chain(graph.names(&cycle[..1])).map(clip).collect();
            faults.add(resources_path.key(names[0]), format_args!("a cycle of dependencies: {}", names.join(" -> ")));
        }
        let secrets = parameters.secrets(faults);
        let hidden = Hidden::new(secrets.iter().cloned());
        Self { graph, parameters, secrets, hidden, resources, outputs_read, all_read, names, outputs }
    }

    /// Fills in what is known before anything runs, notes the faults in it, and gives the calls.
    fn check_ahead(&self, faults: &mut Faults) -> Vec<(String, Filled)> {
        let scope = Scope::new(&self.parameters, &self.names, None);
        let mut calls = Vec::new();
        let mut note = |path: std::fmt::Arguments, unfilled| {
            if let FillError::Wrong(why) = unfilled {
                faults.add(path, why);
            }
        };
        for (name, tasks) in self.names.iter().zip(&self.resources) {
            for (key, task) in TASKS.iter().zip(tasks) {
                let Some(task) = task else { continue };
                let path = format!("template.resources.{}.{key}", clip(name));
                let (filled, unfilled) = task.fill(&scope, &self.hidden);
                unfilled.into_iter().for_each(|(field, why)| note(format_args!("{path}.{field}"), why));
                calls.extend(filled.filter(|_| task.client().is_some()).map(|filled| (path, filled)));
            }
        }
        for (name, output) in &self.outputs {
            if let Err(why) = output.fill(&scope) {
                note(format_args!("template.outputs.{}", clip(name)), why);
            }
        }
        calls
    }

    pub fn task(&self, index: usize, verb: Verb) -> Option<&TaskTemplate> {
        self.resources.get(index)?[verb as usize].as_ref()
    }

    /// The resources whose attributes a resource's create takes.
    pub fn reads(&self, index: usize) -> Vec<usize> {
        self.task(index, Verb::Create).iter().flat_map(|task| &task.reads).copied().collect()
    }

    /// Also hides values of earlier templates, which the resources' attributes may still hold.
    pub fn hide(&mut self, secrets: impl IntoIterator<Item = String>) {
        let all = IndexSet::<_>::from_iter(std::mem::take(&mut self.secrets).into_iter().chain(secrets));
        self.secrets = Vec::from_iter(all);
        self.hidden = Hidden::new(self.secrets.iter().cloned());
    }

    /// All that a resource's create does, for comparing it with another template's. `None` if it cannot be filled in.
    pub fn substance(&self, index: usize, attributes: &Attributes) -> Option<Value> {
        self.task(index, Verb::Create)?.substance(&Scope::new(&self.parameters, &self.names, Some(attributes))).ok()
    }

    /// A default or a second parameter may repeat a hidden value.
    pub fn shown_parameters(&self) -> Map {
        let shown = |(name, parameter): (&String, &Parameter)| {
            let mut value = parameter.value.clone().unwrap_or_default();
            self.hidden.mask(&mut value);
            (name.clone(), if parameter.hidden { MASK.into() } else { value })
        };
        self.parameters.0.iter().map(shown).collect()
    }

    /// The task as it is to run, or the first field that cannot be filled in.
    pub fn fill(&self, task: &TaskTemplate, attributes: &Attributes) -> Result<Filled, (String, FillError)> {
        let (filled, unfilled) = task.fill(&Scope::new(&self.parameters, &self.names, Some(attributes)), &self.hidden);
        match unfilled.into_iter().next() {
            Some(first) => Err(first),
            None => filled.ok_or(("fun".into(), FillError::Unknown)),
        }
    }

    /// With hidden values masked. One that cannot be filled in is null, and the first such comes with a message.
    pub fn outputs(&self, attributes: &Attributes) -> (Map, Option<String>) {
        let scope = Scope::new(&self.parameters, &self.names, Some(attributes)).masking_hidden();
        let mut outputs = Map::new();
        let mut fault = None;
        for (name, output) in &self.outputs {
            let value = output.fill(&scope).unwrap_or_else(|why| {
                fault.get_or_insert_with(|| format!("output {} is null: {why}", clip(name)));
                Value::Null
            });
            outputs.insert(name.clone(), value);
        }
        let hidden = Hidden::new(self.secrets.iter().cloned().chain(scope.take_secrets()));
        outputs.values_mut().for_each(|value| hidden.mask(value));
        (outputs, fault.map(|fault| hidden.mask_text(&fault)))
    }
}

fn read_resource(index: usize, name: &str, written: &Value, path: Path, reader: &mut Reader) -> (Node, Tasks) {
    if !is_name(name) {
        reader.faults.add(path, NAME_RULE);
    }
    let is_map = reader.faults.check_fields(
        written,
        path,
        &["create", "update", "delete", "depends_on", "always", "timeout", "description"],
    );
    if is_map && written["create"].is_null() {
        reader.faults.add(path.key("create"), "is missing");
    }
    let tasks = TASKS.map(|key| {
        let task = Some(&written[key]).filter(|task| !task.is_null())?;
        TaskTemplate::read(task, &written["timeout"], path.key(key), reader)
    });
    let [create, update, delete] = &tasks;

    let mut needs = BTreeSet::new();
    let listed = match &written["depends_on"] {
        Value::Null => &[],
        Value::Array(names) => names.as_slice(),
        one => std::slice::from_ref(one),
    };
    for (position, name) in listed.iter().enumerate() {
        let name = name.as_str().ok_or_else(|| "must be a resource's name".into());
        match name.and_then(|name| reader.find_resource(name)) {
            Ok(needed) => drop(needs.insert(needed)),
            Err(why) => reader.faults.add(path.key("depends_on").index(position), why),
        }
    }
    needs.extend(create.iter().flat_map(|task| &task.reads));
    // An update or a delete may take what the resource itself last gave.
    needs.extend(update.iter().chain(delete).flat_map(|task| &task.reads).filter(|read| **read != index));

    let [create, update, delete] = tasks.each_ref().map(|task| match task.as_ref().map(TaskTemplate::client) {
        None => Work::Nothing,
        Some(None) => Work::Wait,
        Some(Some(Client::Local)) => Work::OnMinions,
        Some(Some(_)) => Work::OnMaster,
    });
    let always = reader.faults.field(written, path, "always", "true or false").unwrap_or_default();
    let name = name.into();
    let depends_on = Vec::from_iter(needs);
    (Node { name, depends_on, create, update, delete, always, depended_on: Vec::new(), is_removed: false }, tasks)
}
