//! A stack as the API takes it and shows it.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type, schema::AdditionalProperties},
};

use crate::{
    model::{Jid, Map, Timestamp},
    stacks::{Stack, Status, Summary},
};

#[derive(Serialize, ToSchema)]
#[schema(as = StackOverview)]
pub struct Overview {
    name: String,
    status: Status,
    /// Why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<String>,
    /// Its owner, as whom its calls run.
    user: String,
    eauth: String,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// With the defaults filled in, and the hidden ones masked.
    #[schema(value_type = BTreeMap<String, Value>)]
    parameters: Map,
    /// Empty until the create is complete.
    #[schema(value_type = BTreeMap<String, Value>)]
    outputs: Map,
}

impl From<Summary> for Overview {
    fn from(Summary { name, owner, parameters, created_at, updated_at, head, .. }: Summary) -> Self {
        let (status, reason, outputs) = (head.status, head.reason, head.outputs);
        Self { name, status, reason, user: owner.name, eauth: owner.eauth, created_at, updated_at, parameters, outputs }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Stack, examples(example))]
pub struct StackDocument {
    #[serde(flatten)]
    overview: Overview,
    /// In the template's order.
    #[schema(value_type = BTreeMap<String, ResourceDocument>)]
    resources: IndexMap<String, ResourceDocument>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Resource)]
struct ResourceDocument {
    status: Status,
    /// Why it has failed, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<String>,
    /// The job of its latest create or delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    jid: Option<Jid>,
    /// With those that `get_attr` adds.
    depends_on: Vec<String>,
}

impl From<Stack> for StackDocument {
    fn from(Stack { summary, lifecycle }: Stack) -> Self {
        let resources = lifecycle.graph.nodes.iter().zip(lifecycle.resources()).map(|(node, resource)| {
            let depends_on = lifecycle.graph.names(&node.depends_on).map(str::to_owned).collect();
            let (status, reason, jid) = (resource.status, resource.reason.clone(), resource.jid.clone());
            (node.name.clone(), ResourceDocument { status, reason, jid, depends_on })
        });
        Self { overview: summary.into(), resources: resources.collect() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = StackSummary)]
pub struct SummaryDocument {
    #[serde(flatten)]
    overview: Overview,
    /// How many resources have each status. A status that none has is left out.
    #[schema(value_type = BTreeMap<String, usize>)]
    counts: BTreeMap<Status, usize>,
}

impl From<Summary> for SummaryDocument {
    fn from(summary: Summary) -> Self {
        Self { counts: summary.counts.clone(), overview: summary.into() }
    }
}

/// The body that [`crate::stacks::Request`] reads.
pub struct StackRequest;

impl ToSchema for StackRequest {}

impl PartialSchema for StackRequest {
    fn schema() -> RefOr<Schema> {
        let field =
            |kind: Type, description: &str| ObjectBuilder::new().schema_type(kind).description(Some(description));
        let template = field(Type::Object, "The page on stacks in the manual has its grammar.")
            .property("description", field(Type::String, "For its readers."))
            .property("parameters", field(Type::Object, "By name: `type`, `default`, `allowed_values`, `hidden`."))
            .property("resources", field(Type::Object, "By name: `create`, `delete`, `depends_on`, `timeout`."))
            .property("outputs", field(Type::Object, "By name: a value, which may use `get_attr`."))
            .property("rollback", field(Type::Boolean, "As the request's own."))
            .required("resources");
        ObjectBuilder::new()
            .property(
                "name",
                field(Type::String, "A create needs it.").pattern(Some("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$")),
            )
            .property("template", template)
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
    json!({"name": "shop", "status": "CREATE_COMPLETE", "user": "admin", "eauth": "local",
        "created_at": "2026-12-25T04:08:56.120000Z", "updated_at": "2026-12-25T04:08:56.310000Z",
        "parameters": {"greeting": "hi"}, "outputs": {"said": {"web1": "hi"}}, key: value})
}

fn example() -> Value {
    example_with(
        "resources",
        json!({"note": {"status": "CREATE_COMPLETE", "jid": "20261225040856123456", "depends_on": []}}),
    )
}

pub fn summary_example() -> Value {
    example_with("counts", json!({"CREATE_COMPLETE": 1}))
}
