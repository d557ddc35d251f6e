//! From one chunk of a lowstate to a call.

use std::{num::NonZeroUsize, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, OneOfBuilder, RefOr, Schema, Type};

use crate::{
    http::problem::Problem,
    model::{Batch, Call, Client, Expression, LocalOptions, Map, MasterChoice, Secret, SshOptions, Target, User},
    salt::{arguments, matcher, python, view},
};

/// The fields that authenticate a chunk.
const CREDENTIALS: [&str; 4] = ["token", "username", "password", "eauth"];
/// The options of a publish that go on to the minions. Salt ignores all others.
const EXTRAS: [&str; 5] = ["start_event", "module_executors", "executor_opts", "ret_config", "ret_kwargs"];
/// What Salt's own clients send, and only changes how the `salt` command prints or waits.
const WITHOUT_EFFECT: [&str; 9] =
    ["verbose", "show_jid", "show_timeout", "listen", "progress", "cli", "raw", "quiet", "expr_form"];
const LONGEST_TIME: Duration = Duration::from_secs(30 * 86_400);

/// salt-api's `client`: where a call runs, and how it is answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Sync,
    Async,
    Batch,
    Subset,
    Ssh,
}

pub const CLIENTS: [(&str, Client, Mode); 9] = [
    ("local", Client::Local, Mode::Sync),
    ("local_async", Client::Local, Mode::Async),
    ("local_batch", Client::Local, Mode::Batch),
    ("local_subset", Client::Local, Mode::Subset),
    ("runner", Client::Runner, Mode::Sync),
    ("runner_async", Client::Runner, Mode::Async),
    ("ssh", Client::Local, Mode::Ssh),
    ("wheel", Client::Wheel, Mode::Sync),
    ("wheel_async", Client::Wheel, Mode::Async),
];

#[derive(Clone, Debug)]
pub struct Chunk {
    pub call: Call,
    pub style: ReplyStyle,
}

/// How a call is answered.
#[derive(Clone, Copy, Debug)]
pub struct ReplyStyle {
    pub client_name: &'static str,
    pub mode: Mode,
    pub full_return: bool,
    /// A batch gives each return's whole event.
    pub raw: bool,
    /// Whether a batch stops at its first failure. `None` leaves that to the master's setting.
    pub failhard: Option<bool>,
    /// A minion that does not answer gets "Minion did not return", and not `false`.
    pub expect_minions: bool,
    /// How long a runner is waited for.
    pub timeout: Option<Duration>,
}

pub enum Credentials {
    Token(Secret),
    Password(User, Secret),
}

impl Credentials {
    /// Removes the credentials from a chunk. If it has a token and a password, the token is used.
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
        let is_batch =
            mode == Mode::Batch || (client == Client::Local && fields.get("batch").is_some_and(python::is_true));
        let mut flag = |name| fields.shift_remove(name).map(|value| python::is_true(&value));
        let mut style = ReplyStyle {
            client_name,
            mode,
            full_return: flag("full_return").unwrap_or(false),
            raw: mode == Mode::Batch && flag("raw").unwrap_or(false),
            failhard: if is_batch { flag("failhard") } else { Some(false) },
            expect_minions: client != Client::Local || flag("expect_minions").unwrap_or(true),
            timeout: None,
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
            Client::Local if mode == Mode::Ssh => {
                call.target = Some(target(&mut fields)?);
                call.metadata = map(&mut fields, "metadata")?;
                call.options = ssh_options(fields)?;
            }
            Client::Local => {
                call.target = Some(target(&mut fields)?);
                call.metadata = map(&mut fields, "metadata")?;
                call.master = field::<MasterChoice>(&mut fields, "master")?;
                call.options = local_options(&mut fields, mode, is_batch)?;
                fields.retain(|name, value| python::is_true(value) && !WITHOUT_EFFECT.contains(&name.as_str()));
                if !fields.is_empty() {
                    let keys = format!("{:.500}", Vec::from_iter(fields.keys().map(String::as_str)).join(", "));
                    tracing::warn!(keys, fun = %call.fun, "these keys of a lowstate have no effect, as in salt-api; a function's keywords go in kwarg");
                }
            }
            Client::Runner => {
                // Salt keeps these two for itself.
                fields.retain(|name, _| name != "user" && name != "key");
                if mode == Mode::Sync {
                    style.timeout = seconds(&mut fields, "timeout")?;
                }
                parse_arguments(&mut call, fields);
                // salt-api drops the keywords that a runner does not take. The engine knows those of other runners.
                let fun = call.fun.to_string();
                call.kwarg.retain(|keyword, _| view::may_take(&fun, keyword));
            }
            // With both `arg` and `kwarg`, Salt passes them unparsed, and takes no keywords from the rest of the chunk.
            Client::Wheel if has_both => call.options.literal_arguments = true,
            Client::Wheel => {
                let takes_match = takes_match(&call.fun.to_string());
                fields.retain(|name, _| name != "print_event" && (name != "match" || takes_match));
                parse_arguments(&mut call, fields);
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
        Problem::invalid(format!("client: must be one of {known}"))
    })
}

/// The rest of a runner's or a wheel's chunk is keywords. Strings in `arg` are read here, once.
fn parse_arguments(call: &mut Call, rest: Map) {
    let (positional, mut keywords) = arguments::parse(&call.arg);
    keywords.extend(std::mem::take(&mut call.kwarg).into_iter().chain(rest));
    keywords.shift_remove("__kwarg__");
    call.arg = positional;
    call.kwarg = keywords;
    call.options.literal_arguments = true;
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

/// Keys that are not known to be harmless are passed on to the engine, which decides whether to refuse them.
fn ssh_options(mut fields: Map) -> Result<LocalOptions, Problem> {
    fields.retain(|name, value| python::is_true(value) && !WITHOUT_EFFECT.contains(&name.as_str()));
    let timeout = seconds(&mut fields, "timeout")?;
    let roster_file = field(&mut fields, "roster_file")?;
    let raw_shell = fields.shift_remove("raw_shell").is_some();
    // A form's values are all strings, so read them as YAML.
    fields.values_mut().for_each(|value| *value = value.as_str().map(arguments::yamlify).unwrap_or(value.take()));
    Ok(LocalOptions {
        timeout,
        ssh: Some(SshOptions { roster_file, raw_shell, others: fields }),
        ..LocalOptions::default()
    })
}

/// `batch` and `subset` are never ignored. salt-api ignores them unless the client is `local_batch` or `local_subset`,
/// and then runs the call on all minions at once.
fn local_options(fields: &mut Map, mode: Mode, is_batch: bool) -> Result<LocalOptions, Problem> {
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
    if is_batch {
        options.batch = Some(field(fields, "batch")?.unwrap_or(Batch::Percent(10.0)));
        // `batch_delay`, and the limit on the ping, are options of SUSE's build of Salt.
        options.batch_wait = seconds(fields, "batch_wait")?.or(seconds(fields, "batch_delay")?).unwrap_or_default();
        let ping = [
            seconds(fields, "batch_presence_ping_timeout")?,
            seconds(fields, "batch_presence_ping_gather_job_timeout")?,
        ];
        options.ping_timeout = ping.into_iter().flatten().reduce(|timeout, gather| timeout + gather);
        options.batch_events = mode == Mode::Async;
    }
    if mode == Mode::Subset || ["sub", "subset"].iter().any(|name| fields.get(*name).is_some_and(python::is_true)) {
        let size = take(fields, "sub").or_else(|| take(fields, "subset")).unwrap_or(3.into());
        let size = python::text(&size).trim().parse::<NonZeroUsize>();
        options.subset = Some(size.map_err(|_| Problem::invalid("subset: must be a count from 1"))?);
    }
    Ok(options)
}

/// Treats `null` as absent.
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

/// For the OpenAPI document: one chunk, or a list of them.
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
            .property(
                "batch",
                any("A count, or a percentage. With `local_async` it also fires `salt/batch/JID/start` and `/done`."),
            )
            .property("subset", any("A count."))
            .property("roster_file", text("For `ssh`: a file in one of the master's `rosters` folders."))
            .property("ret", text("Returners that the minions send their returns to as well."))
            .property("metadata", ObjectBuilder::new())
            .build();
        OneOfBuilder::new().item(chunk.clone()).item(ArrayBuilder::new().items(chunk)).into()
    }
}
