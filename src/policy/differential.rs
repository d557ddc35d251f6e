//! Puts generated permissions and calls to saltgate and to Salt's own `CkMinions`.

use std::{collections::HashMap, future::ready, process::Command, sync::Arc};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{PolicyError, decide};
use crate::{
    engine::{
        EngineError, Inventory,
        salt::{MasterConfig, SaltEngine},
    },
    events::EventSender,
    identity::acl::{Acl, Directory, Matching},
    model::{Call, Client, Functions, Map, Target, TargetType, User},
    services,
    tasks::Tasks,
};

const CASES: usize = 10_000;
/// Compiling patterns takes most of the time.
const CALLS_PER_EAUTH: usize = 10;
const LOCAL: &[&str] = &["test.ping", "test.echo", "test.arg", "cmd.run", "cmd.run_all", "grains.items"];
const ON_MASTER: &[&str] = &["jobs.active", "jobs.lookup_jid", "key.accept", "key.list_all", "test.arg"];
const NAMES: &[&str] = &[
    ".*",
    "test.*",
    "test.ping",
    r"cmd\.run$",
    "cmd.run",
    "(test|cmd)\\..*",
    "(?!cmd).*",
    "(?i)TEST",
    "t",
    "jobs.*",
    "key.accept",
    "active",
    "l.*",
    r"\w+\.(echo|arg)",
];
const SCOPES: &[&str] = &[
    "*",
    "web*",
    "web1",
    "db?",
    "L@web1,db1",
    "G@role:web",
    "G@os:Debian",
    "E@.*1",
    "web* and not web2",
    "N@frontend",
    "( web1 or db1 ) and G@os:Debian",
    "not G@role:db",
    "P@os:(Deb|Fed).*",
    "ghost",
];
const TARGETS: &[(&str, TargetType)] = &[
    ("*", TargetType::Glob),
    ("web*", TargetType::Glob),
    ("web1", TargetType::Glob),
    ("web2", TargetType::Glob),
    ("db1", TargetType::Glob),
    ("ghost", TargetType::Glob),
    ("web1,db1", TargetType::List),
    ("web1,ghost", TargetType::List),
    ("web", TargetType::Pcre),
    ("role:web", TargetType::Grain),
    ("os:Fed.*", TargetType::GrainPcre),
    ("frontend", TargetType::Nodegroup),
    ("G@os:Debian and web*", TargetType::Compound),
    ("not web1", TargetType::Compound),
];
const PATTERNS: &[&str] = &[".*", "ls", "ls$", "[a-z]+$", r"\d+$", "True", "None", r"\['ls'", r"1\.5", "[^;]*$"];
const KEYWORDS: &[&str] = &["cwd", "runas"];

/// Makes one case. It is `odd` once it holds something on which saltgate is meant to be stricter.
struct Generator<'a> {
    rng: &'a mut Rng,
    odd: bool,
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn some(&mut self, least: usize, most: usize, make: impl Fn(&mut Self) -> Value) -> Vec<Value> {
        (0..self.rng.usize(least..=most)).map(|_| make(self)).collect()
    }

    fn or_oddly(&mut self, usual: Value, odd: &[Value]) -> Value {
        if self.rng.u8(..40) > 0 {
            return usual;
        }
        self.odd = true;
        self.pick(odd)
    }

    fn pattern(&mut self) -> Value {
        let usual = if self.rng.u8(..5) == 0 { Value::Null } else { self.pick(PATTERNS).into() };
        self.or_oddly(usual, &[json!(1), json!("("), json!(""), json!(["ls"])])
    }

    fn limit(&mut self) -> Value {
        let args = self.some(1, 2, Self::pattern);
        let kwargs = json!({self.pick(KEYWORDS): self.pattern()});
        let usual =
            self.pick(&[json!({"args": args}), json!({"kwargs": kwargs}), json!({"args": args, "kwargs": kwargs})]);
        self.or_oddly(
            usual,
            &[json!({"arg": ["ls"]}), json!("ls"), json!({"args": "ls"}), json!({"kwargs": []}), json!({})],
        )
    }

    fn function(&mut self) -> Value {
        let name = self.pick(NAMES);
        let usual = match self.rng.u8(..4) {
            0 => json!({name: self.limit()}),
            1 => json!({name: self.some(0, 2, Self::limit)}),
            _ => name.into(),
        };
        self.or_oddly(usual, &[json!("*"), json!(""), json!(null), json!({"a": {}, ".*": {}}), json!({".*": null})])
    }

    fn entry(&mut self) -> Value {
        let special = self.pick(&["@runner", "@runners", "@wheel", "@wheels", "@jobs", "@key", "@test", "@events"]);
        let usual = match self.rng.u8(..12) {
            0 => self.pick(NAMES).into(),
            1 => special.into(),
            2..=4 => json!({special: self.some(0, 3, Self::function)}),
            5 => json!({self.pick(SCOPES): self.function()}),
            _ => json!({self.pick(SCOPES): self.some(0, 3, Self::function)}),
        };
        let odd = [
            json!(7),
            json!([".*"]),
            json!({"web*": [".*"], "db1": [".*"]}),
            json!({"web1 and": [".*"]}),
            json!("@"),
            json!(""),
        ];
        self.or_oddly(usual, &odd)
    }

    fn value(&mut self) -> Value {
        let usual = [json!("ls"), json!("ls -l"), json!("ls; id"), json!("12"), json!(12), json!(1.5), json!(true)];
        let usual = self.pick(
            &[&usual[..], &[json!(null), json!(["ls"]), json!({"a": 1}), json!("ls\nid"), json!("a==b")]].concat(),
        );
        self.or_oddly(usual, &[json!("true"), json!("'ls'"), json!(r#""ls\x3b""#), json!("[ls]")])
    }

    /// `arg` as it is sent, with each keyword in one of the forms that a minion takes.
    fn arguments(&mut self) -> Vec<Value> {
        let mut arg = self.some(0, 2, Self::value);
        for name in KEYWORDS {
            let times = self.pick(&[0, 0, 0, 1, 1, 1, 1, 1, 1, 2]);
            self.odd |= times == 2;
            for _ in 0..times {
                let text = self.pick(&["ls", "12", "true", "None", "'ls'", r#""ls\x3b""#, "[ls]", "1.5", "ls; id", ""]);
                let forms = [json!(format!("{name}={text}")), json!({"__kwarg__": true, *name: self.value()})];
                let usual = self.pick(&forms);
                let keyword = self.or_oddly(usual, &[json!({"__kwarg__": 1, *name: "ls"}), json!("__pub_user=root")]);
                arg.insert(self.rng.usize(..=arg.len()), keyword);
            }
        }
        arg
    }

    /// Calls by one user.
    fn cases(&mut self) -> Vec<(Value, Call)> {
        let mut eauth = Map::new();
        for grantee in ["ann", "bob", "a*", "*", "ops%", "dba%"] {
            if self.rng.u8(..3) > 0 {
                eauth.insert(grantee.into(), self.some(0, 3, Self::entry).into());
            }
        }
        let groups = self.pick(&[json!([]), json!(["ops"]), json!(["dba", "ops", "other"])]);
        let user = json!({"eauth": eauth, "groups": groups, "permissive": self.rng.u8(..5) == 0});
        (0..CALLS_PER_EAUTH).map(|_| Generator { rng: self.rng, odd: self.odd }.case(&user)).collect()
    }

    fn case(&mut self, user: &Value) -> (Value, Call) {
        let client = self.pick(&[Client::Local, Client::Local, Client::Local, Client::Runner, Client::Wheel]);
        let (names, count) = if client == Client::Local { (LOCAL, self.pick(&[1, 1, 1, 2])) } else { (ON_MASTER, 1) };
        let functions: Vec<_> = (0..count).map(|_| (self.pick(names), self.arguments())).collect();
        let mut call = Call::new(client, functions[0].0, functions[0].1.clone());
        if count > 1 {
            call.fun = Functions::Several(functions.iter().map(|(fun, _)| fun.to_string()).collect());
            call.arg = functions.iter().map(|(_, arg)| json!(arg)).collect();
        } else if call.arg.last().is_some_and(|last| last["__kwarg__"] == true) && self.rng.bool() {
            call.kwarg = call.arg.pop().unwrap().as_object().unwrap().clone();
            call.kwarg.shift_remove("__kwarg__");
        }
        let (tgt, tgt_type) = self.pick(TARGETS);
        call.target = (client == Client::Local).then(|| Target::new(tgt, tgt_type));
        let case = json!({
            "user": user, "client": client, "functions": functions, "tgt": tgt, "tgt_type": tgt_type, "odd": self.odd,
        });
        (case, call)
    }
}

/// Salt's verdicts, and saltgate's own engine on the files that Salt went by.
fn ask_salt(version: &str, folder: &std::path::Path, cases: Vec<&Value>) -> (Vec<bool>, Arc<SaltEngine>) {
    let minions = json!({
        "web1": {"role": "web", "os": "Debian"}, "web2": {"role": "web", "os": "Fedora"},
        "db1": {"role": "db", "os": "Debian"},
    });
    let config = json!({"root_dir": folder, "nodegroups": {"frontend": "L@web1,web2"}});
    std::fs::write(folder.join("master"), config.to_string()).unwrap();
    std::fs::write(folder.join("cases.json"), json!({"minions": minions, "cases": cases}).to_string()).unwrap();
    let run = |python: &str, arguments: &[&str]| {
        services::stdout_of(Command::new(python).current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments))
    };
    let environment =
        run("python3", &["-c", "import sys, lab.salt; print(lab.salt.environment(sys.argv[1]))", version]);
    run(&format!("{environment}/bin/python"), &["tests/acl/salt_verdicts.py", folder.to_str().unwrap()]);
    let verdicts = serde_json::from_slice(&std::fs::read(folder.join("verdicts.json")).unwrap()).unwrap();
    let stopped = Tasks::default();
    stopped.stopping().cancel();
    (verdicts, SaltEngine::start(Arc::new(MasterConfig::load(folder).unwrap()), EventSender::new().0, &stopped))
}

async fn compare_with(version: &str, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let folder = tempfile::tempdir().unwrap();
    let cases: Vec<_> =
        (0..CASES / CALLS_PER_EAUTH).flat_map(|_| Generator { rng: &mut rng, odd: false }.cases()).collect();
    let (verdicts, engine) = ask_salt(version, folder.path(), cases.iter().map(|(case, _)| case).collect());
    assert_eq!(verdicts.len(), CASES);

    let mut resolved = HashMap::new();
    for (tgt, tgt_type) in SCOPES.iter().map(|scope| (*scope, TargetType::Compound)).chain(TARGETS.iter().copied()) {
        let target = Target::new(tgt, tgt_type);
        resolved.insert(target.clone(), engine.resolve(&target).await);
    }

    let mut tally = HashMap::<_, usize>::new();
    let mut acl = Arc::new(Acl::new(Vec::new(), Matching::Salt));
    for (at, ((case, call), salt_allows)) in cases.iter().zip(verdicts).enumerate() {
        if at % CALLS_PER_EAUTH == 0 {
            let user = &case["user"];
            let directory =
                Directory::of_master(user["eauth"].as_object().unwrap().clone(), user["permissive"] == true);
            acl = directory.acl("ann", &serde_json::from_value::<Vec<_>>(user["groups"].clone()).unwrap());
        }
        let decision = decide(&User::new("file", "ann"), &acl, call, |target| ready(resolved[&target].clone())).await;
        match &decision {
            Ok(_) => assert!(salt_allows, "Salt refuses {case}"),
            Err(PolicyError::Engine(EngineError::NoMinions)) => {}
            // Salt takes a target that means no minion to lie within every permission's.
            Err(_) if case["odd"] == true || case["tgt"] == "ghost" => {}
            Err(error) => assert!(!salt_allows, "{error}, but Salt allows {case}"),
        }
        *tally.entry((salt_allows, decision.is_ok())).or_default() += 1;
    }
    println!("(Salt {version} allows, saltgate allows): {tally:?}");
    assert!(tally[&(true, true)] > CASES / 10 && tally[&(false, false)] > CASES / 10, "{tally:?}");
}

#[tokio::test]
async fn saltgate_allows_no_call_that_salt_3008_refuses_and_agrees_on_every_ordinary_one() {
    compare_with("3008.4", 3008).await;
}

#[tokio::test]
async fn saltgate_allows_no_call_that_salt_3006_refuses_and_agrees_on_every_ordinary_one() {
    compare_with("3006.29", 3006).await;
}
