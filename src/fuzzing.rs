//! Ways into the parsers for the fuzzers in `fuzz/`. It exists only in their build and in the tests.
//!
//! Each function takes any bytes, and panics if the parser does, or breaks a rule that the function states.

use std::collections::BTreeSet;

use bytes::BytesMut;
use serde_json::{Value, json};

use crate::{
    engine::salt::wire::{
        Damaged,
        event::{self, Decoder, Frame, Framing},
        msgpack,
    },
    events::{self, ipc::Message},
    http::{
        Format, Text, compat_body, decode_body,
        lowstate::{Chunk, Credentials},
    },
    identity::acl::{Acl, Matching},
    model::{Call, Client, MAX_DEPTH, Map, MasterName, RawEvent, Target, TargetType, big_integers, depth},
    salt::{
        Glob, JobTag, arguments,
        matcher::{self, Facts, Matcher, PyRegex},
        python,
    },
    stacks::{Request, Verb},
    template::Attributes,
};

/// The input's lines, of which the last has all the rest. Missing ones are empty.
fn lines<const N: usize>(input: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned())
}

/// A fuzzer learns the random mark of big integers by watching comparisons. No real input can have it.
fn has_mark(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    big_integers::restore(&text) != text
}

/// Bytes from the master's event socket, which are also tried as bare msgpack.
pub fn event_frames(input: &[u8]) {
    if has_mark(input) {
        return;
    }
    if let Ok(value) = msgpack::decode(input) {
        assert!(depth(&value) <= MAX_DEPTH, "too deep");
        assert_eq!(msgpack::decode(&msgpack::encode(&value)), Ok(value), "changed by a round trip");
    }
    let whole = frames(input, usize::MAX);
    assert_eq!(frames(input, 1 + input.len() % 7), whole, "read otherwise when it comes in pieces");
    for frame in whole.into_iter().flatten() {
        let Frame::Event(event) = frame else { continue };
        for framing in [Framing::Bare, Framing::Prefixed].into_iter().filter(|_| event::can_frame(&event.tag)) {
            assert_eq!(frames(&event::encode(&event, framing), usize::MAX), [Ok(Frame::Event(event.clone()))]);
        }
        take_in(event);
    }
}

fn frames(stream: &[u8], piece_size: usize) -> Vec<Result<Frame, Damaged>> {
    let mut decoder = Decoder::default();
    let mut buffer = BytesMut::new();
    let mut frames = Vec::new();
    for piece in stream.chunks(piece_size) {
        buffer.extend_from_slice(piece);
        while let Some(frame) = decoder.decode(&mut buffer).transpose() {
            frames.push(frame);
            if frames.last().is_some_and(Result::is_err) {
                return frames;
            }
        }
    }
    frames
}

/// What the intake does with an event, whatever its source.
fn take_in(mut event: RawEvent) {
    let time = event.stamp().unwrap_or_default();
    events::Redactor::default().event(&mut event);
    if let Some(tag) = JobTag::parse(&event.tag) {
        drop((tag.load(&event.data, &MasterName::unknown()), tag.expected(&event.data), tag.answer(&event.data, time)));
    }
    let stored = serde_json::from_str(&event.data.to_string());
    assert_eq!(stored.ok(), Some(event.data), "cannot be read back from a store");
}

/// Lines for the bus's socket.
pub fn ipc_lines(input: &[u8]) {
    if has_mark(input) {
        return;
    }
    for line in String::from_utf8_lossy(input).lines() {
        match Message::parse(line) {
            Ok(Message::Push(event)) => {
                assert!(event::can_frame(&event.tag), "a tag that would end early on Salt's bus");
                let again = Message::parse(&json!(event).to_string());
                assert!(matches!(again, Ok(Message::Push(again)) if again == event), "changed by a round trip");
                take_in(event);
            }
            Ok(Message::Subscribe(tags)) => tags.iter().for_each(|tag| _ = tag.matches(line)),
            Ok(Message::Secret(_) | Message::Sync) => {}
            Err(why) => assert!(!why.is_empty(), "an error that names no cause"),
        }
    }
}

/// A target's type, a minion's id and the target. The target is also tried as a glob and as an argument.
pub fn targets(input: &[u8]) {
    let [kind, id, text] = lines(input);
    let escaped: String = id.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() }).collect();
    assert!(Glob::new(&escaped).matches(&id), "an escaped id does not match itself");
    if Glob::new(&text).matches(&id) {
        assert!(Glob::new(&format!("*{text}")).matches(&format!("x{id}")), "a star makes a glob match less");
    }
    let Ok(kind) = serde_json::from_value(kind.into()) else {
        drop((python::text(&arguments::yamlify(&text)), arguments::parse(&[text.as_str().into()])));
        return;
    };

    let grains = json!({"os": "Debian", "roles": ["web", {"a": 1}], "a": {"b:c": [null]}, "ipv4": ["192.0.2.1"]});
    let groups = json!({"front": "L@web1,web2", "nested": ["N@front", "or", "G@os:Deb*"], "cycle": "N@cycle"});
    let groups = groups.as_object().cloned().unwrap_or_default();
    let verdict = |target: &Target, data| {
        Matcher::new(target, &groups)
            .ok()
            .and_then(|matcher| matcher.matches(&Facts { id: &id, grains: data, pillar: data }))
    };
    let target = Target::new(&text, kind);
    let known = verdict(&target, Some(&grains));
    let blind = verdict(&target, None);
    assert!(blind.is_none() || blind == known, "a verdict that missing data could overturn");
    assert!(known.is_none() || matcher::check(&target).is_ok(), "a refused target has a verdict");
    if kind == TargetType::Pcre && known.is_some() {
        assert_eq!(PyRegex::new(&text).ok().and_then(|regex| regex.matches_start(&id)), known);
    }
}

/// A function, its arguments as JSON, and then each permission as JSON on a line.
pub fn acl(input: &[u8]) {
    let [fun, arg, perms] = lines(input);
    let perms: Vec<Value> =
        perms.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| line.into())).collect();
    let arg: Vec<Value> = serde_json::from_str(&arg).unwrap_or_else(|_| vec![arg.into()]);
    let matching = if input.len().is_multiple_of(2) { Matching::Salt } else { Matching::Exact };
    let whole = Acl::new(perms.clone(), matching);
    let parts: Vec<_> = perms.iter().map(|entry| Acl::new(vec![entry.clone()], matching)).collect();
    assert_eq!(whole.sees_everyone(), parts.iter().any(Acl::sees_everyone));
    let is_valid = Acl::validate(&perms, matching).is_ok();
    for call in [
        Call::local(Target::new("web1", TargetType::Glob), &fun, arg.clone()),
        Call::new(Client::Runner, &fun, arg.clone()),
        Call::new(Client::Wheel, &fun, arg),
    ] {
        assert!(!allows(&Acl::new(Vec::new(), matching), &call), "allowed without any permission");
        let by_whole = allows(&whole, &call);
        let by_a_part = parts.iter().any(|part| allows(part, &call));
        assert!(by_whole || !by_a_part || !is_valid, "a valid entry takes away what another allows");
        // Each function that a wrapper runs may have an entry of its own.
        let is_one_function = crate::salt::runs::of_call(&call).len() <= 1;
        assert!(by_a_part || !by_whole || !is_one_function, "two entries add up to allow what neither does");
    }
}

/// In a fleet whose only minion is `web1`.
fn allows(acl: &Acl, call: &Call) -> bool {
    let Ok(pending) = acl.check(call) else { return false };
    let fleet = BTreeSet::from(["web1".to_owned()]);
    let means_web1 = |target: &&Target| {
        let web1 = Facts { id: "web1", grains: None, pillar: None };
        Matcher::new(target, &Map::new()).is_ok_and(|matcher| matcher.matches(&web1) == Some(true))
    };
    let resolved = pending.targets().into_iter().filter(means_web1).map(|target| (target, fleet.clone())).collect();
    pending.check_minions(&fleet, &resolved).is_ok()
}

/// A content type, and a body for salt-api's routes.
pub fn lowstate(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let format = match parts.next().unwrap_or_default() {
        b"json" => Format::Json,
        b"yaml" => Format::Yaml,
        b"form" => Format::Form,
        _ => Format::Unstated,
    };
    let Ok(text) = decode_body(parts.next().unwrap_or_default().to_vec(), None) else { return };
    for mut fields in compat_body::chunks(&Text { format, text, limit: 1 << 20 }).unwrap_or_default() {
        let chunk = Chunk::new(fields.clone()).ok().map(|chunk| chunk.call);
        drop(Credentials::take(&mut fields, Some("pam")));
        assert_eq!(chunk, Chunk::new(fields).ok().map(|chunk| chunk.call), "credentials change the call");
        if let Some(call) = chunk {
            assert_eq!(call.target.is_some(), call.client == Client::Local);
            assert!(call.target.iter().all(|target| matcher::check(target).is_ok()), "a bad target got through");
            assert!(msgpack::decode(&msgpack::encode(&call.wire_arg().into())).is_ok(), "cannot be sent to Salt");
        }
    }
}

/// A request for a stack, in JSON or YAML.
pub fn templates(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(request) = Request::parse(&text, text.starts_with('{'), |_| Ok(())) else { return };
    let template = &request.template;
    let count = request.template.graph.nodes.len();
    if !request.faults.0.is_empty() {
        return;
    }
    let mut done = BTreeSet::new();
    for level in template.graph.levels() {
        let mut needs = level.iter().flat_map(|place| &template.graph.nodes[*place].depends_on);
        assert!(needs.all(|needed| done.contains(needed)), "a resource comes before one that it needs");
        done.extend(level);
    }
    assert_eq!(done.len(), count, "a cycle that is no fault");

    let stored = Request::parse(&request.source, true, |_| Ok(())).ok().filter(|stored| stored.faults.0.is_empty());
    assert_eq!(
        stored.map(|stored| stored.source).as_ref(),
        Some(&request.source),
        "cannot be read back from the store"
    );

    let values = (0..count).map(|place| (place, json!({"web1": {"a": [1, "b=c"]}}))).collect();
    let attributes = Attributes { values, secret: (0..count).step_by(2).collect(), repeated: Vec::new() };
    let verbs = [Verb::Create, Verb::Update, Verb::Delete];
    for task in (0..count).flat_map(|place| verbs.map(|verb| template.task(place, verb))).flatten() {
        drop(template.fill(task, &attributes));
    }
    drop((template.outputs(&attributes), template.shown_parameters()));
}

#[test]
fn each_fuzzer_passes_on_its_seeds() {
    for (name, target) in [
        ("event_frames", event_frames as fn(&[u8])),
        ("ipc_lines", ipc_lines),
        ("targets", targets),
        ("acl", acl),
        ("lowstate", lowstate),
        ("templates", templates),
    ] {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let seeds = Vec::from_iter(seeds.map(|seed| std::fs::read(seed.unwrap().path()).unwrap()));
        assert!(!seeds.is_empty(), "{name} has no seeds");
        seeds.iter().for_each(|seed| target(seed));
    }
}
