//! From one chunk of a lowstate to a call.

use std::{num::NonZeroUsize, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, OneOfBuilder, RefOr, Schema, Type};

use crate::{
    http::problem::Problem,
    model::{
        Batch, Call, Client, Expression, LocalOptions, Map, Secret, Target, User, arguments, matcher, python, salt_view,
    },
};

/// What a chunk says of its sender.
const CREDENTIALS: [&str; 4] = ["token", "username", "password", "eauth"];
/// The options of a publish that go on to the minions. Salt takes no notice of any other.
const EXTRAS: [&str; 5] = ["start_event", "module_executors", "executor_opts", "ret_config", "ret_kwargs"];
const LONGEST_TIME: Duration = Duration::from_secs(30 * 86_400);

/// salt-api's `client`: where a call runs, and how it is answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Sync,
    Async,
    Batch,
    Subset,
}

pub const CLIENTS: [(&str, Client, Mode); 8] = [
    ("local", Client::Local, Mode::Sync),
    ("local_async", Client::Local, Mode::Async),
    ("local_batch", Client::Local, Mode::Batch),
    ("local_subset", Client::Local, Mode::Subset),
    ("runner", Client::Runner, Mode::Sync),
    ("runner_async", Client::Runner, Mode::Async),
    ("wheel", Client::Wheel, Mode::Sync),
    ("wheel_async", Client::Wheel, Mode::Async),
];

#[derive(Clone, Debug)]
pub struct Chunk {
    pub call: Call,
    pub style: Style,
}

/// How a call is answered.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub client_name: &'static str,
    pub mode: Mode,
    pub full_return: bool,
    /// A batch gives each return's whole event.
    pub raw: bool,
    /// A batch stops at its first failure: as the master says, unless the chunk does.
    pub failhard: Option<bool>,
    /// A silent minion gets Salt's sentence, and not `false`.
    pub expect_minions: bool,
    /// How long a runner is waited for.
    pub patience: Option<Duration>,
}

pub enum Credentials {
    Token(Secret),
    Password(User, Secret),
}

impl Credentials {
    /// Takes them out of a chunk. A token comes before a password.
    pub fn take(fields: &mut Map, default_eauth: Option<&str>) -> Result<Self, Problem> {
        let [token, username, password, eauth] =
            CREDENTIALS.map(|name| take(fields, name).map(|value| python::text(&value).into_owned()));
        let eauth = eauth.filter(|eauth| !eauth.is_empty()).or(default_eauth.map(str::to_owned));
        match (token, username, password, eauth) {
            (Some(token), ..) => Ok(Self::Token(token.into())),
            (_, Some(name), Some(password), Some(eauth)) => Ok(Self::Password(User::new(eauth, name), password.into())),
            _ => Err(Problem::unauthorized("credentials_missing", "the body needs username, password and eauth")),
        }
    }
}

impl Chunk {
    pub fn new(mut fields: Map) -> Result<Self, Problem> {
        fields.retain(|name, _| !CREDENTIALS.contains(&name.as_str()));
        let (client_name, client, mode) = client(take(&mut fields, "client"))?;
        let mut flag = |name| fields.shift_remove(name).map(|value| python::is_true(&value));
        let mut style = Style {
            client_name,
            mode,
            full_return: flag("full_return").unwrap_or(false),
            raw: mode == Mode::Batch && flag("raw").unwrap_or(false),
            failhard: if mode == Mode::Batch { flag("failhard") } else { Some(false) },
            expect_minions: client != Client::Local || flag("expect_minions").unwrap_or(true),
            patience: None,
        };
        let has_both = fields.contains_key("arg") && fields.contains_key("kwarg");
        let mut call = Call {
            fun: field(&mut fields, "fun")?.ok_or_else(|| Problem::invalid("fun: the call names no function"))?,
            arg: match take(&mut fields, "arg") {
                Some(Value::Array(list)) => list,
                one => one.into_iter().collect(),
            },
            kwarg: map(&mut fields, "kwarg")?,
            ..Call::new(client, "", Vec::new())
        };
        match client {
            Client::Local => {
                call.target = Some(target(&mut fields)?);
                call.metadata = map(&mut fields, "metadata")?;
                call.options = local_options(&mut fields, mode)?;
            }
            Client::Runner => {
                // Salt keeps these two for itself.
                fields.retain(|name, _| name != "user" && name != "key");
                if mode == Mode::Sync {
                    style.patience = seconds(&mut fields, "timeout")?;
                }
                settle_arguments(&mut call, fields);
                // salt-api drops the keywords that a runner does not take. Of other runners than these, the engine tells.
                let fun = call.fun.to_string();
                call.kwarg.retain(|keyword, _| salt_view::may_take(&fun, keyword));
            }
            // Given both, Salt passes them as they are, and takes nothing from the top of the chunk.
            Client::Wheel if has_both => call.options.literal_arguments = true,
            Client::Wheel => {
                let takes_match = takes_match(&call.fun.to_string());
                fields.retain(|name, _| name != "print_event" && (name != "match" || takes_match));
                settle_arguments(&mut call, fields);
            }
        }
        Ok(Self { call, style })
    }

    /// For a route that stands for one call.
    pub fn of<const N: usize>(fields: [(&str, &str); N]) -> Result<Self, Problem> {
        Self::new(fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect())
    }
}

fn client(given: Option<Value>) -> Result<(&'static str, Client, Mode), Problem> {
    let name = given.as_ref().map(python::text).unwrap_or_default();
    CLIENTS.into_iter().find(|(known, ..)| *known == name).ok_or_else(|| {
        let known = CLIENTS.map(|(name, ..)| name).join(", ");
        Problem::invalid(match &*name {
            "ssh" => "client: ssh is not offered by saltgate; run salt-ssh itself".to_owned(),
            _ => format!("client: must be one of {known}"),
        })
    })
}

/// The rest of a runner's or a wheel's chunk is keywords. Strings in `arg` are read here, once.
fn settle_arguments(call: &mut Call, rest: Map) {
    let (positional, mut keywords) = arguments::parse(&call.arg);
    keywords.extend(std::mem::take(&mut call.kwarg).into_iter().chain(rest));
    keywords.shift_remove("__kwarg__");
    (call.arg, call.kwarg, call.options.literal_arguments) = (positional, keywords, true);
}

/// Front ends send `match` with every wheel call, and Salt drops it for those of its functions that have no use for it.
fn takes_match(fun: &str) -> bool {
    const WITHOUT: &[&str] = &[
        "config.",
        "error.",
        "file_roots.",
        "minions.",
        "pillar_roots.",
        "key.list_all",
        "key.gen",
        "key.finger_master",
        "key.master_key_str",
    ];
    !WITHOUT.iter().any(|start| fun.starts_with(start))
}

fn target(fields: &mut Map) -> Result<Target, Problem> {
    let tgt = match take(fields, "tgt").ok_or_else(|| Problem::invalid("tgt: a local call needs a target"))? {
        Value::Array(items) => Expression::List(items.iter().map(|item| python::text(item).into_owned()).collect()),
        one @ (Value::String(_) | Value::Number(_)) => Expression::Text(python::text(&one).into_owned()),
        _ => return Err(Problem::invalid("tgt: must be a string or a list of strings")),
    };
    let tgt_type = match field(fields, "tgt_type")? {
        Some(stated) => stated,
        None => field(fields, "expr_form")?.unwrap_or_default(),
    };
    let target = Target { tgt, tgt_type, delimiter: field(fields, "delimiter")?.filter(|text: &String| text != ":") };
    matcher::check(&target).map_err(|error| Problem::invalid(format!("tgt: {error}")))?;
    Ok(target)
}

fn local_options(fields: &mut Map, mode: Mode) -> Result<LocalOptions, Problem> {
    if take(fields, "jid").is_some_and(|jid| python::is_true(&jid)) {
        return Err(Problem::invalid("jid: a call cannot choose its own"));
    }
    fields.retain(|name, value| name != "ret" || python::is_true(value));
    let mut options = LocalOptions {
        timeout: seconds(fields, "timeout")?,
        gather_job_timeout: seconds(fields, "gather_job_timeout")?,
        ret: field(fields, "ret")?.unwrap_or_default(),
        extras: EXTRAS.into_iter().filter_map(|name| Some((name.to_owned(), take(fields, name)?))).collect(),
        ..LocalOptions::default()
    };
    if mode == Mode::Batch {
        options.batch = Some(field(fields, "batch")?.unwrap_or(Batch::Percent(10.0)));
        options.batch_wait = seconds(fields, "batch_wait")?.unwrap_or_default();
    } else if mode == Mode::Subset {
        let size = take(fields, "sub").or_else(|| take(fields, "subset")).unwrap_or(3.into());
        let size = python::text(&size).trim().parse::<NonZeroUsize>();
        options.subset = Some(size.map_err(|_| Problem::invalid("subset: must be a count from 1"))?);
    }
    Ok(options)
}

/// A `null` is as good as nothing.
fn take(fields: &mut Map, name: &str) -> Option<Value> {
    fields.shift_remove(name).filter(|value| !value.is_null())
}

fn field<T: DeserializeOwned>(fields: &mut Map, name: &str) -> Result<Option<T>, Problem> {
    let read = take(fields, name).map(serde_json::from_value).transpose();
    read.map_err(|error| Problem::invalid(format!("{name}: {:.500}", error.to_string())))
}

/// Some languages write an empty map as a list, and a form has only text.
fn map(fields: &mut Map, name: &str) -> Result<Map, Problem> {
    let given = take(fields, name).filter(python::is_true);
    match given.map(|value| value.as_str().map(arguments::yamlify).unwrap_or(value)) {
        None => Ok(Map::new()),
        Some(Value::Object(map)) => Ok(map),
        Some(_) => Err(Problem::invalid(format!("{name}: must be a map"))),
    }
}

fn seconds(fields: &mut Map, name: &str) -> Result<Option<Duration>, Problem> {
    // A form sends its blank fields too.
    let Some(value) = take(fields, name).filter(|value| value != "") else { return Ok(None) };
    let time = python::text(&value).trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    let time = time.ok_or_else(|| Problem::invalid(format!("{name}: must be a number of seconds")))?;
    Ok(Some(time.min(LONGEST_TIME)))
}

/// For the reference: one chunk, or a list of them.
pub struct Lowstate;

impl utoipa::ToSchema for Lowstate {}

impl utoipa::PartialSchema for Lowstate {
    fn schema() -> RefOr<Schema> {
        let text = |description| ObjectBuilder::new().schema_type(Type::String).description(Some(description));
        let any = |description| {
            ObjectBuilder::new()
                .schema_type(utoipa::openapi::schema::SchemaType::AnyValue)
                .description(Some(description))
        };
        let chunk = ObjectBuilder::new()
            .description(Some("A call. A runner's or a wheel's keywords may stand beside these fields."))
            .property("client", text("`/minions` needs none.").enum_values(Some(CLIENTS.map(|(name, ..)| name))))
            .property("fun", any("A function; for `local`, also a list of them."))
            .property("arg", any("A list, or one argument."))
            .property("kwarg", ObjectBuilder::new())
            .property("tgt", any("The minions of a `local` client."))
            .property("tgt_type", text("`glob` unless it is given. Its old name is `expr_form`."))
            .property("full_return", any("Give the retcode and the jid too."))
            .property("timeout", any("Seconds until silent minions are asked about the job, or a runner is a 504."))
            .property("gather_job_timeout", any("Seconds that they have to answer."))
            .property("batch", any("For `local_batch`: a count, or a percentage."))
            .property("subset", any("For `local_subset`: a count."))
            .property("ret", text("Returners that the minions send their returns to as well."))
            .property("metadata", ObjectBuilder::new())
            .build();
        OneOfBuilder::new().item(chunk.clone()).item(ArrayBuilder::new().items(chunk)).into()
    }
}
