//! Reads a request for a stack, and finds all that is wrong with it whoever sends it. Nothing here does I/O.

mod action;
mod document;
mod expression;
mod parameters;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use indexmap::IndexSet;
use serde_json::Value;

pub use self::{
    action::{Action, Filled, Task, misread_argument},
    document::{Fault, Faults},
    expression::Unfilled,
};
use self::{
    document::{Path, clip},
    expression::{Expression, Reader, Scope},
    parameters::{MASK, Parameter, Parameters},
};
use super::{
    StackError,
    graph::{Graph, Node, Work},
};
use crate::{bus::Hidden, model::Map};

const MAX_RESOURCES: usize = 10_000;
/// Each is looked for in every text of every job.
const MAX_SECRETS: usize = 256;
const MAX_NAME_BYTES: usize = 128;
const NAME_RULE: &str =
    "a name has 1 to 128 ASCII letters, digits, `_`, `-` and `.`, and begins with neither of the last two";

/// Such a name is safe in a tag, a glob and a URL.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// What someone asks for. Only one without faults may run.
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
    resources: Vec<Actions>,
    parameters: Parameters,
    /// The resources whose attributes the outputs take, and those whose attributes anything takes.
    pub outputs_read: BTreeSet<usize>,
    pub all_read: BTreeSet<usize>,
    names: IndexSet<String>,
    outputs: Vec<(String, Expression)>,
}

struct Actions {
    create: Option<Action>,
    delete: Option<Action>,
}

impl Request {
    /// Fails only for text that is not JSON or YAML.
    pub fn parse(text: &str, is_json: bool) -> Result<Self, StackError> {
        let (mut faults, root) = (Faults::default(), Path::Root);
        let body = document::read(text, is_json, &mut faults).map_err(StackError::Unreadable)?;
        faults.check_fields(&body, root, &["name", "template", "parameters", "rollback"]);
        let name: Option<String> = faults.field(&body, root, "name", "a string");
        match name.as_deref() {
            Some("validate") => faults.add("name", "this name is a route's"),
            Some(name) if !is_name(name) => faults.add("name", NAME_RULE),
            _ => {}
        }
        let (written, path) = (&body["template"], root.key("template"));
        faults.check_fields(written, path, &["description", "parameters", "resources", "outputs", "rollback"]);
        let rollback =
            [(&body, root), (written, path)].map(|(map, path)| faults.field(map, path, "rollback", "true or false"));
        let parameters =
            Parameters::read(&written["parameters"], path.key("parameters"), &body["parameters"], &mut faults);
        let template = Template::read(written, path, parameters, &mut faults);
        let calls = template.try_out(&mut faults);
        let name = name.or_else(|| (!body["name"].is_null()).then(String::new));
        Ok(Self { name, rollback: rollback.contains(&Some(true)), template, calls, faults, source: body.to_string() })
    }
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
        let mut reader = Reader { parameters: &parameters, resources: &names, faults, reads: BTreeSet::new() };
        let read = |(place, (name, resource)): (usize, (&String, _))| {
            read_resource(place, name, resource, resources_path.key(name), &mut reader)
        };
        let (nodes, resources): (Vec<_>, Vec<_>) = entries.into_iter().enumerate().map(read).unzip();

        let outputs_path = path.key("outputs");
        let outputs = reader.faults.entries(&written["outputs"], outputs_path);
        let outputs = outputs.map(|(name, value)| (name.clone(), reader.read(value, outputs_path.key(name)))).collect();
        let outputs_read = reader.reads;
        let actions = resources.iter().flat_map(|actions| actions.create.iter().chain(&actions.delete));
        let all_read = actions.flat_map(|action| &action.reads).chain(&outputs_read).copied().collect();

        let graph = Arc::new(Graph { nodes });
        for cycle in graph.cycles() {
            let names: Vec<_> = graph.names(&cycle).chain(graph.names(&cycle[..1])).map(clip).collect();
            faults.add(resources_path.key(names[0]), format_args!("a cycle of dependencies: {}", names.join(" -> ")));
        }
        let mut secrets = parameters.secrets();
        if secrets.len() > MAX_SECRETS {
            faults
                .add("parameters", format_args!("the hidden ones may hold {MAX_SECRETS} strings and numbers at most"));
            secrets.truncate(MAX_SECRETS);
        }
        let hidden = Hidden::new(secrets.iter().cloned());
        Self { graph, parameters, secrets, hidden, resources, outputs_read, all_read, names, outputs }
    }

    /// Fills in all that is known before anything runs.
    fn try_out(&self, faults: &mut Faults) -> Vec<(String, Filled)> {
        let (scope, mut calls) = (Scope::new(&self.parameters, &self.names, None), Vec::new());
        let mut note = |path: std::fmt::Arguments, unfilled| {
            if let Unfilled::Wrong(why) = unfilled {
                faults.add(path, why);
            }
        };
        for (name, Actions { create, delete }) in self.names.iter().zip(&self.resources) {
            for (key, action) in [("create", create), ("delete", delete)] {
                let Some(action) = action else { continue };
                let path = format!("template.resources.{}.{key}", clip(name));
                let (filled, unfilled) = action.fill(&scope, &self.hidden);
                unfilled.into_iter().for_each(|(field, why)| note(format_args!("{path}.{field}"), why));
                calls.extend(filled.filter(|_| action.work().is_call()).map(|filled| (path, filled)));
            }
        }
        for (name, output) in &self.outputs {
            output
                .fill(&scope)
                .err()
                .into_iter()
                .for_each(|why| note(format_args!("template.outputs.{}", clip(name)), why));
        }
        calls
    }

    pub fn action(&self, place: usize, is_create: bool) -> Option<&Action> {
        let Actions { create, delete } = self.resources.get(place)?;
        if is_create { create.as_ref() } else { delete.as_ref() }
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

    /// The action as it is to run, or the first field that cannot be filled in.
    pub fn fill(&self, action: &Action, attributes: &HashMap<usize, Value>) -> Result<Filled, (String, Unfilled)> {
        let (filled, unfilled) =
            action.fill(&Scope::new(&self.parameters, &self.names, Some(attributes)), &self.hidden);
        match unfilled.into_iter().next() {
            Some(first) => Err(first),
            None => filled.ok_or(("fun".into(), Unfilled::Unknown)),
        }
    }

    /// With hidden values masked. One that cannot be filled in is null, and the second part tells of the first such.
    pub fn outputs(&self, attributes: &HashMap<usize, Value>) -> (Map, Option<String>) {
        let scope = Scope::new(&self.parameters, &self.names, Some(attributes)).masking_hidden();
        let (mut outputs, mut fault) = (Map::new(), None);
        for (name, output) in &self.outputs {
            let mut value = output.fill(&scope).unwrap_or_else(|why| {
                fault.get_or_insert_with(|| format!("output {} is null: {why}", clip(name)));
                Value::Null
            });
            self.hidden.mask(&mut value);
            outputs.insert(name.clone(), value);
        }
        (outputs, fault.map(|fault| self.hidden.mask_text(&fault)))
    }
}

fn read_resource(place: usize, name: &str, written: &Value, path: Path, reader: &mut Reader) -> (Node, Actions) {
    if !is_name(name) {
        reader.faults.add(path, NAME_RULE);
    }
    let is_map =
        reader.faults.check_fields(written, path, &["create", "delete", "depends_on", "timeout", "description"]);
    if is_map && written["create"].is_null() {
        reader.faults.add(path.key("create"), "is missing");
    }
    let [create, delete] = ["create", "delete"].map(|key| {
        let action = Some(&written[key]).filter(|action| !action.is_null())?;
        Action::read(action, &written["timeout"], path.key(key), reader)
    });

    let mut needs = BTreeSet::new();
    let listed = match &written["depends_on"] {
        Value::Null => &[],
        Value::Array(names) => names.as_slice(),
        one => std::slice::from_ref(one),
    };
    for (index, name) in listed.iter().enumerate() {
        match name
            .as_str()
            .ok_or_else(|| "must be a resource's name".into())
            .and_then(|name| reader.find_resource(name))
        {
            Ok(needed) => drop(needs.insert(needed)),
            Err(why) => reader.faults.add(path.key("depends_on").index(index), why),
        }
    }
    needs.extend(create.iter().flat_map(|action| &action.reads));
    // A delete may take what its own create gave.
    needs.extend(delete.iter().flat_map(|action| &action.reads).filter(|read| **read != place));

    let work = |action: &Option<Action>| action.as_ref().map_or(Work::Nothing, Action::work);
    let node =
        Node { name: name.into(), depends_on: Vec::from_iter(needs), create: work(&create), delete: work(&delete) };
    (node, Actions { create, delete })
}
