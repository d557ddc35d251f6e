//! A stack as the API takes it and shows it.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, RefOr, Schema, Type, schema::AdditionalProperties},
};

use super::{page::Limit, wait::Seconds};
use crate::{
    model::{EventId, Jid, Map, MasterName, Timestamp},
    stacks::{Plan, Stack, Status, Summary, Waiting},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = StackOverview)]
pub struct Overview {
    /// Opaque. A later stack of the same name has another.
    pub id: String,
    pub name: String,
    pub status: Status,
    /// Why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    /// Its owner, as whom its calls run.
    pub user: String,
    pub eauth: String,
    /// Where its steps run, unless they name a master.
    #[schema(required)]
    pub master: Option<MasterName>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// With the defaults filled in, and the hidden ones masked.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub parameters: Map,
    /// Empty until the create is complete.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub outputs: Map,
}

impl From<Summary> for Overview {
    fn from(summary: Summary) -> Self {
        let id = summary.id();
        let Summary { name, owner, master, parameters, created_at, updated_at, head, .. } = summary;
        let status = head.status;
        let reason = head.reason;
        let outputs = head.outputs;
        Self {
            id,
            name,
            status,
            reason,
            user: owner.user.name,
            eauth: owner.user.eauth,
            master: Some(master),
            created_at,
            updated_at,
            parameters,
            outputs,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Stack, examples(example))]
pub struct StackDocument {
    #[serde(flatten)]
    pub overview: Overview,
    /// In the template's order.
    #[schema(value_type = BTreeMap<String, ResourceDocument>)]
    pub resources: IndexMap<String, ResourceDocument>,
    /// With the hidden values masked. Only a look-up has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = BTreeMap<String, Value>, required = false)]
    pub template: Option<Value>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Resource)]
pub struct ResourceDocument {
    pub status: Status,
    /// Why it has failed, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    /// The job of its latest create, update or delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub jid: Option<Jid>,
    /// With those that `get_attr` adds.
    pub depends_on: Vec<String>,
    /// Whether a step of it has ever begun. One that has not is `CREATE_FAILED` once another has failed.
    pub begun: bool,
    /// While its step is a `wait_for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub waiting: Option<Waiting>,
}

impl From<Stack> for StackDocument {
    fn from(Stack { summary, lifecycle }: Stack) -> Self {
        let all = lifecycle.graph.nodes.iter().zip(lifecycle.resources()).enumerate();
        let resources = all.filter(|(index, _)| lifecycle.has(*index)).map(|(_, (node, resource))| {
            let depends_on = lifecycle.graph.names(&node.depends_on).map(str::to_owned).collect();
            let status = resource.status;
            let reason = resource.reason.clone();
            let jid = resource.jid.clone();
            let begun = resource.round > 0;
            let waiting = resource.waiting.clone();
            (node.name.clone(), ResourceDocument { status, reason, jid, depends_on, begun, waiting })
        });
        Self { overview: summary.into(), resources: resources.collect(), template: None }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = StackSummary)]
pub struct SummaryDocument {
    #[serde(flatten)]
    pub overview: Overview,
    /// How many resources have each status. A status that none has is left out.
    #[schema(value_type = BTreeMap<String, usize>)]
    pub counts: BTreeMap<Status, usize>,
}

impl From<Summary> for SummaryDocument {
    fn from(summary: Summary) -> Self {
        Self { counts: summary.counts.clone(), overview: summary.into() }
    }
}

/// A request as a client puts it together. The gateway reads it with [`crate::stacks::Request`], which names every
/// fault at once.
#[derive(Default, Serialize, Deserialize)]
pub struct StackRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub template: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Map>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<bool>,
    /// Passed on, so that the gateway refuses a mistyped field.
    #[serde(flatten)]
    pub unknown: Map,
}

impl ToSchema for StackRequest {}

impl PartialSchema for StackRequest {
    fn schema() -> RefOr<Schema> {
        let field =
            |kind: Type, description: &str| ObjectBuilder::new().schema_type(kind).description(Some(description));
        let template = field(Type::Object, "The page on stacks in the manual has its grammar.")
            .property("description", field(Type::String, "For its readers."))
            .property(
                "parameters",
                field(Type::Object, "By name: `type`, `default`, `allowed_values`, `pattern`, `min`, `max`, `hidden`."),
            )
            .property(
                "resources",
                field(Type::Object, "By name: `create`, `update`, `delete`, `depends_on`, `always`, `timeout`."),
            )
            .property("outputs", field(Type::Object, "By name: a value, which may use `get_attr`."))
            .property("rollback", field(Type::Boolean, "As the request's own."))
            .required("resources");
        ObjectBuilder::new()
            .property(
                "name",
                field(Type::String, "A create needs it.").pattern(Some("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$")),
            )
            .property(
                "template",
                OneOfBuilder::new().item(template).item(field(Type::String, "The text of a template's file.")),
            )
            .property("parameters", field(Type::Object, "Values for the template's parameters."))
            .property("rollback", field(Type::Boolean, "Delete what was made if the create fails."))
            .required("template")
            .additional_properties(Some(AdditionalProperties::FreeForm(false)))
            .examples([json!({"name": "shop", "parameters": {"greeting": "hi"}, "template": {
                "parameters": {"greeting": {"type": "string", "default": "hello"}},
                "resources": {"note": {"create": {"tgt": "*", "fun": "test.echo", "arg": [{"get_param": "greeting"}]}}},
                "outputs": {"said": {"get_attr": ["note"]}}}})])
            .into()
    }
}

fn example_with(key: &str, value: Value) -> Value {
    json!({"id": "00065b6f2a1c9d40", "name": "shop", "status": "CREATE_COMPLETE", "user": "admin", "eauth": "local", "master": "east",
        "created_at": "2026-12-25T04:08:56.120000Z", "updated_at": "2026-12-25T04:08:56.310000Z",
        "parameters": {"greeting": "hi"}, "outputs": {"said": {"web1": "hi"}}, key: value})
}

fn example() -> Value {
    let note = json!({"status": "CREATE_COMPLETE", "jid": "20261225040856123456", "depends_on": [], "begun": true});
    example_with("resources", json!({"note": note}))
}

pub fn summary_example() -> Value {
    example_with("counts", json!({"CREATE_COMPLETE": 1}))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"order": [["dir"], ["note", "link"]]})))]
pub struct StackOrder {
    /// The resources of each list can run side by side, once those of the lists before it are complete.
    pub order: Vec<Vec<String>>,
    /// A stack has this name, so it can be updated, and not created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub name_in_use: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"changes": {"dir": "keep", "note": "update", "link": "unknown", "old": "delete"}})))]
pub struct StackPreview {
    /// By resource.
    #[schema(value_type = BTreeMap<String, Plan>)]
    pub changes: IndexMap<String, Plan>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StackHandover)]
pub struct Handover {
    /// The new owner, as `EAUTH:NAME`. Without it, that is you.
    pub to: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct IdQuery {
    /// The stack's `id`. If another stack has taken the name since, the answer is 409 and nothing is done.
    #[param(nullable = false)]
    pub id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StacksQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub limit: Limit,
    /// The `next` of the page before.
    #[param(value_type = Option<String>)]
    pub cursor: Option<EventId>,
    /// Only this master's stacks.
    pub master: Option<MasterName>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StackQuery {
    /// Wait this many seconds at most for the end of a create, an update or a delete.
    pub wait: Option<Seconds>,
    /// As in [`IdQuery`].
    #[param(ignore)]
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UpdateQuery {
    /// Tell what it would do, and run nothing.
    #[param(nullable = false)]
    pub preview: Option<bool>,
    /// As in [`IdQuery`].
    #[param(ignore)]
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Run no delete, and leave the resources as they are. It takes the right `admin`.
    #[param(nullable = false)]
    pub force: Option<bool>,
}

/// The data of a stack's event.
#[derive(Deserialize)]
pub struct StatusChange {
    /// Left out where the status is that of the whole stack.
    pub resource: Option<String>,
    pub status: Status,
    pub reason: Option<String>,
}
