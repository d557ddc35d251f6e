//! The loads that the master is sent. A caller's input is always nested in a field, so it cannot add or replace one.

use std::time::Duration;

use serde_json::{Value, json};

use super::{MasterConfig, request_limits::RequestKind};
use crate::{
    engine::{Credential, EngineError, PROBE_USER},
    model::{Call, Client, Expression, Functions, Jid, Map, Secret, Target, TargetType},
    salt::{arguments, matcher},
};

/// The keys of a publish's `kwargs` that the master uses for authentication, or that have their own field.
const RESERVED_EXTRAS: [&str; 11] =
    ["token", "key", "user", "jid", "cmd", "fun", "eauth", "username", "password", "auth_list", "delimiter"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Ping,
    MkToken,
    GetToken,
    Publish,
    Runner,
    Wheel,
}

impl Command {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::MkToken => "mk_token",
            Self::GetToken => "get_token",
            Self::Publish => "publish",
            Self::Runner => "runner",
            Self::Wheel => "wheel",
        }
    }

    pub fn kind(self) -> RequestKind {
        match self {
            Self::Ping => RequestKind::Ping,
            Self::GetToken | Self::Publish => RequestKind::Quick,
            Self::Runner | Self::Wheel => RequestKind::Slow,
            Self::MkToken => RequestKind::Login,
        }
    }

    pub fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::Ping => 5,
            Self::MkToken | Self::GetToken | Self::Publish | Self::Runner => 30,
            Self::Wheel => 120,
        })
    }

    /// The error for a request that was sent and got no usable reply.
    pub fn unanswered(self, cause: String) -> EngineError {
        match self {
            Self::Publish | Self::Runner | Self::Wheel => EngineError::Unanswered(cause),
            Self::Ping | Self::MkToken | Self::GetToken => EngineError::Unavailable(cause),
        }
    }
}

pub struct Request {
    pub command: Command,
    pub load: Value,
    /// Whether the master's key is to be put into the load.
    pub wants_key: bool,
}

impl Request {
    fn new(command: Command, mut load: Value) -> Self {
        load["cmd"] = command.name().into();
        Self { command, load, wants_key: false }
    }

    fn by_key(mut self, user: String) -> Self {
        self.load["user"] = user.into();
        Self { wants_key: true, ..self }
    }

    fn on_behalf_of(mut self, credential: &Credential, config: &MasterConfig) -> Self {
        let fields = if self.command == Command::Publish { &mut self.load["kwargs"] } else { &mut self.load };
        match credential {
            Credential::Token(token) => fields["token"] = token.expose().into(),
            Credential::Password { user, password } => {
                for (name, value) in
                    [("eauth", &*user.eauth), ("username", &*user.name), ("password", password.expose())]
                {
                    fields[name] = value.into();
                }
            }
            Credential::MasterKey { user } => return self.by_key(credited(config, user)),
        }
        self
    }

    pub fn ping() -> Self {
        Self::new(Command::Ping, json!({}))
    }

    pub fn login(eauth: &str, username: &str, password: &Secret) -> Self {
        Self::new(Command::MkToken, json!({"eauth": eauth, "username": username, "password": password.expose()}))
    }

    pub fn look_up(token: &Secret) -> Self {
        Self::new(Command::GetToken, json!({"token": token.expose()}))
    }

    /// A runner call that uses the master's key, and is credited to exactly `user`.
    pub fn own_runner(fun: &str, arg: &[&str], user: &str) -> Self {
        Self::new(Command::Runner, json!({"fun": fun, "kwarg": {"arg": arg, "kwarg": {}}})).by_key(user.to_owned())
    }

    pub fn publish(
        config: &MasterConfig,
        jid: &Jid,
        call: &Call,
        credential: &Credential,
    ) -> Result<Self, EngineError> {
        let target = call.target.as_ref().ok_or_else(|| EngineError::BadTarget("a local call needs one".into()))?;
        let expanded = matcher::expand_nodegroups(target, &config.nodegroups)
            .map_err(|error| EngineError::BadTarget(error.to_string()))?;
        let tgt = match (&expanded.tgt, expanded.tgt_type) {
            (Expression::List(minions), TargetType::List) => json!(minions),
            _ => expanded.to_string().into(),
        };
        check_minion_arguments(call)?;

        let mut kwargs = call.options.extras.clone();
        if let Some(name) = kwargs.keys().find(|name| RESERVED_EXTRAS.contains(&name.as_str())) {
            return Err(reserved(name));
        }
        if !call.metadata.is_empty() {
            kwargs.insert("metadata".into(), call.metadata.clone().into());
        }
        if let Some(delimiter) = &target.delimiter {
            kwargs.insert("delimiter".into(), delimiter.as_str().into());
        }
        let returners = [Some(call.options.ret.as_str()), config.get("ext_job_cache").and_then(Value::as_str)];
        let ret = returners.into_iter().flatten().filter(|name| !name.is_empty()).collect::<Vec<_>>().join(",");

        let load = json!({
            "jid": jid, "tgt": tgt, "tgt_type": expanded.tgt_type, "fun": call.fun, "arg": call.wire_arg(),
            "ret": ret, "kwargs": kwargs, "key": "", "user": config.user,
        });
        let mut request = Self::new(Command::Publish, load);
        if config.has("order_masters") {
            request.load["to"] = call.options.timeout.unwrap_or(config.timeout).as_secs().max(1).into();
        }
        Ok(request.on_behalf_of(credential, config))
    }

    /// A ping that shows in no stream, under a jid of the master's.
    pub fn probe(config: &MasterConfig, target: &Target) -> Result<Self, EngineError> {
        let ping = Call::local(target.clone(), "test.ping", Vec::new());
        let by_key = Credential::MasterKey { user: PROBE_USER.into() };
        let mut request = Self::publish(config, &Jid::at(Default::default()), &ping, &by_key)?;
        request.load["jid"] = "".into();
        Ok(request)
    }

    /// A runner or a wheel call.
    pub fn on_master(config: &MasterConfig, call: &Call, credential: &Credential) -> Result<Self, EngineError> {
        let Functions::One(fun) = &call.fun else {
            return Err(EngineError::BadCall(format!("fun: a {} call takes one function", call.client)));
        };
        let (arg, kwarg) = arguments::on_master(call);
        check_keywords(&kwarg)?;
        let request = match call.client {
            Client::Local => return Err(EngineError::BadCall("a local call does not run on the master".into())),
            Client::Runner => Self::new(Command::Runner, json!({"fun": fun, "kwarg": {"arg": arg, "kwarg": kwarg}})),
            Client::Wheel => {
                // The master would check these two against its ACL in place of the real arguments.
                if let Some(name) = ["arg", "kwarg"].into_iter().find(|name| kwarg.contains_key(*name)) {
                    return Err(reserved(name));
                }
                // Given both `arg` and `kwarg`, the master takes no argument from the top of the load.
                Self::new(Command::Wheel, json!({"fun": fun, "arg": arg, "kwarg": kwarg, "print_event": false}))
            }
        };
        Ok(request.on_behalf_of(credential, config))
    }
}

/// With `sudo_acl`, the master would limit `sudo_NAME` to the `publisher_acl` of the system's user of that name.
fn credited(config: &MasterConfig, user: &str) -> String {
    match config.has("sudo_acl") && config.has("publisher_acl") {
        false => format!("sudo_{user}"),
        true => config.name_for_key(user).to_owned(),
    }
}

fn reserved(name: &str) -> EngineError {
    EngineError::BadCall(format!("{name} is a field of Salt's load, and cannot be an argument"))
}

fn check_keywords(keywords: &Map) -> Result<(), EngineError> {
    keywords.keys().find(|name| name.starts_with("__pub_")).map_or(Ok(()), |name| Err(reserved(name)))
}

fn check_minion_arguments(call: &Call) -> Result<(), EngineError> {
    check_keywords(&call.kwarg)?;
    let lists: Vec<&[Value]> = match &call.fun {
        Functions::One(_) => vec![&call.arg],
        Functions::Several(_) if call.kwarg.is_empty() => {
            call.arg.iter().filter_map(Value::as_array).map(Vec::as_slice).collect()
        }
        Functions::Several(_) => {
            return Err(EngineError::BadCall("kwarg: with several functions, keywords go in each one's arg".into()));
        }
    };
    for arg in lists {
        check_keywords(&arguments::parse(arg).1)?;
        // Nothing in the protocol keeps a minion from reading such an argument as a keyword.
        if call.options.literal_arguments
            && let Some(at) = arg.iter().position(is_keyword)
        {
            let advice = "a minion would read it as name=value; give it in kwarg, under its parameter's name";
            return Err(EngineError::BadCall(format!("arg[{at}]: {advice}")));
        }
    }
    Ok(())
}

fn is_keyword(argument: &Value) -> bool {
    argument["__kwarg__"] == true || argument.as_str().and_then(arguments::split_keyword).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Target;

    fn map(value: Value) -> Map {
        value.as_object().unwrap().clone()
    }

    fn build(call: &Call) -> Result<Value, EngineError> {
        let config = MasterConfig::new(map(json!({"user": "salt", "ext_job_cache": "redis"}))).unwrap();
        let token = Credential::Token("t0".into());
        let request = match call.client {
            Client::Local => Request::publish(&config, &"20261225040856123456".parse().unwrap(), call, &token),
            _ => Request::on_master(&config, call, &token),
        };
        request.map(|request| request.load)
    }

    fn local(arg: Value) -> Call {
        Call::local(Target::new("*", TargetType::Glob), "test.arg", arg.as_array().unwrap().clone())
    }

    #[test]
    fn keywords_named_as_fields_of_the_load_stay_keywords() {
        let kwarg = json!({"token": "x", "key": "x", "user": "x", "jid": "x", "cmd": "x", "fun": "x", "eauth": "x"});
        for plain in
            [local(json!([])), Call::new(Client::Runner, "a.b", vec![]), Call::new(Client::Wheel, "a.b", vec![])]
        {
            let mut with = build(&Call { kwarg: map(kwarg.clone()), ..plain.clone() }).unwrap();
            let mut without = build(&plain).unwrap();
            let field = if plain.client == Client::Local { "arg" } else { "kwarg" };
            assert_ne!(with[field].take(), without[field].take());
            assert_eq!(with, without);
        }
    }

    #[test]
    fn what_would_pass_for_a_field_of_the_load_is_refused() {
        let mut with_extra = local(json!([]));
        with_extra.options.extras = map(json!({"auth_list": [".*"]}));
        for call in [
            with_extra,
            local(json!(["__pub_user=root"])),
            local(json!([{"__kwarg__": true, "__pub_jid": 1}])),
            Call::new(Client::Runner, "a.b", vec![json!("__pub_user=root")]),
            Call::new(Client::Wheel, "a.b", vec![json!("kwarg={}")]),
        ] {
            assert!(matches!(build(&call), Err(EngineError::BadCall(_))), "{call:?}");
        }
    }

    #[test]
    fn a_publish_carries_its_options() {
        let mut call = local(json!([]));
        call.metadata = map(json!({"ticket": 7}));
        call.options.ret = "mysql".into();
        call.options.extras = map(json!({"module_executors": ["sudo"]}));
        call.target.as_mut().unwrap().delimiter = Some("|".into());
        let load = build(&call).unwrap();
        let kwargs = json!({"module_executors": ["sudo"], "metadata": {"ticket": 7}, "delimiter": "|", "token": "t0"});
        assert_eq!((&load["ret"], &load["kwargs"]), (&json!("mysql,redis"), &kwargs));
    }

    #[test]
    fn a_runners_strings_are_read_as_yaml_and_keywords_unless_they_are_literal() {
        let arg = json!(["1", "a==b", "n=2", "on=true", "l=[1]", "s=a: b", "e=", "jid=20261225040856123456"]);
        let mut call = Call::new(Client::Runner, "test.arg", arg.as_array().unwrap().clone());
        let kwarg = json!({"n": 2, "on": true, "l": [1], "s": "a: b", "e": "", "jid": "20261225040856123456"});
        assert_eq!(build(&call).unwrap()["kwarg"], json!({"arg": [1, "a==b"], "kwarg": kwarg}));
        call.options.literal_arguments = true;
        assert_eq!(build(&call).unwrap()["kwarg"], json!({"arg": arg, "kwarg": {}}));
    }

    #[test]
    fn a_literal_argument_that_a_minion_would_misread_is_refused() {
        for (text, is_safe) in [("a=b", false), ("a=b\n", false), ("a=b\nc", true), ("a b=c", true), ("[1]", true)] {
            let mut call = local(json!([text]));
            call.options.literal_arguments = true;
            assert_eq!(build(&call).is_ok(), is_safe, "{text:?}");
        }
    }
}
