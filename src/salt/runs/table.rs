//! What Salt's functions do beyond what their names say, from the source of 3006 to 3008. A test reads that source, and
//! fails on a function that is neither here nor in `tests/oracles/harmless.txt`.

use crate::model::Client;

/// Where a function runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    /// On the master, and it reaches no minion.
    Master,
    /// On the minions of the call's target.
    Target,
    /// On minions that cannot be known beforehand.
    Unknown,
}

/// How an argument names functions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Names {
    /// A name, several with commas, or a list.
    Plain,
    /// As the setting `mine_functions`.
    Mine,
    /// `{state: pkg, fun: installed, …}`
    LowState,
    /// As an SLS file that has been rendered.
    HighState,
}

/// Which of Salt's loaders has a function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Local,
    Runner,
    Wheel,
    State,
}

impl From<Client> for Kind {
    fn from(client: Client) -> Self {
        match client {
            Client::Local => Self::Local,
            Client::Runner => Self::Runner,
            Client::Wheel => Self::Wheel,
        }
    }
}

impl Kind {
    pub fn client(self) -> Client {
        match self {
            Self::Local | Self::State => Client::Local,
            Self::Runner => Client::Runner,
            Self::Wheel => Client::Wheel,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Parameter {
    pub name: &'static str,
    /// `None` for one that is only ever a keyword.
    pub position: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Behaviour {
    /// It runs the functions that the first of these parameters that is given names.
    Wraps {
        kind: Kind,
        place: Place,
        by: Vec<Parameter>,
        names: Names,
    },
    /// Its caller chooses a function in a way that saltgate does not follow.
    RunsAny(Kind, Place),
    RunsAnyIf(Vec<Parameter>),
    /// It runs a function that is stored on the minion or the master.
    RunsConfigured,
    /// It renders or runs the master's states, with the caller's values in them.
    RunsStates,
    /// It runs a command or renders a text of its caller's.
    Code,
    CodeIf(Vec<Parameter>),
    /// It renders its other arguments if this one names a renderer. As a keyword, `template` needs no entry.
    Template(Parameter),
    /// It renders this file, which is trusted if it is the master's.
    RendersFile(Parameter),
    /// It sends jobs to minions of its own choice.
    Publishes,
}

fn at(name: &'static str, position: usize) -> Parameter {
    Parameter { name, position: Some(position) }
}

fn keyword(name: &'static str) -> Parameter {
    Parameter { name, position: None }
}

fn keywords(names: &[&'static str]) -> Vec<Parameter> {
    names.iter().copied().map(keyword).collect()
}

fn wraps(kind: Kind, place: Place, by: Parameter) -> Behaviour {
    Behaviour::Wraps { kind, place, by: vec![by], names: Names::Plain }
}

fn template(position: usize) -> Behaviour {
    Behaviour::Template(at("template", position))
}

/// Any state takes commands under these names.
fn commands_of_a_state() -> Behaviour {
    Behaviour::CodeIf(keywords(&["unless", "onlyif", "check_cmd"]))
}

/// `fun` is no alias.
pub(super) fn behaviours(kind: Kind, fun: &str) -> Vec<Behaviour> {
    let (module, name) = fun.split_once('.').unwrap_or_default();
    match kind {
        Kind::Local if module == "state" => of_state_module(name),
        Kind::Local => [wrapper(module, name), renderer(module, name), shell(module, name)].concat(),
        Kind::Runner => of_runner(module, name),
        Kind::Wheel => of_wheel(module, name),
        Kind::State => of_state(module, name),
    }
}

fn of_state_module(name: &str) -> Vec<Behaviour> {
    use Behaviour::*;
    let states = |by, names| Wraps { kind: Kind::State, place: Place::Target, by: vec![by], names };
    match name {
        "single" => vec![states(at("fun", 0), Names::Plain), RunsStates, commands_of_a_state()],
        "low" => vec![states(at("data", 0), Names::LowState), Code],
        "high" => vec![states(at("data", 0), Names::HighState), Code],
        "template" | "template_str" | "pkg" => vec![Code],
        "orchestrate" => vec![Publishes, RunsStates],
        "apply" | "test" | "request" | "run_request" | "highstate" | "sls" | "sls_id" | "top" => vec![RunsStates],
        "graph" | "graph_highstate" | "id_exists" | "sls_exists" => vec![RunsStates],
        _ if name.starts_with("show_") => vec![RunsStates],
        _ => Vec::new(),
    }
}

fn wrapper(module: &str, name: &str) -> Vec<Behaviour> {
    use Behaviour::*;
    let here = |by| wraps(Kind::Local, Place::Target, by);
    match (module, name) {
        ("test", "try") => vec![here(at("module", 0))],
        ("test", "cross_test") => vec![here(at("func", 0))],
        ("mine", "send") => {
            let by = vec![keyword("mine_function"), at("name", 0)];
            vec![Wraps { kind: Kind::Local, place: Place::Target, by, names: Names::Plain }]
        }
        ("mine", "update") => {
            vec![Wraps {
                kind: Kind::Local,
                place: Place::Target,
                by: vec![at("mine_functions", 1)],
                names: Names::Mine,
            }]
        }
        ("schedule", "add") => vec![here(keyword("function"))],
        // New arguments for a stored function are as good as a new function.
        ("schedule", "modify") => vec![here(keyword("function")), RunsAnyIf(keywords(&["job_args", "job_kwargs"]))],
        ("schedule", "run_job") => vec![RunsConfigured],
        ("schedule", "copy" | "move") => vec![RunsAny(Kind::Local, Place::Unknown)],
        ("snapper", "run") | ("transactional_update", "call") => vec![here(at("function", 0))],
        ("chroot" | "docker", "call") => vec![here(at("function", 1))],
        ("saltutil", "mmodule") => vec![wraps(Kind::Local, Place::Unknown, at("fun", 1))],
        ("publish", "publish" | "full_data") | ("saltutil", "cmd" | "cmd_iter") => {
            vec![wraps(Kind::Local, Place::Unknown, at("fun", 1))]
        }
        ("publish", "runner") => vec![wraps(Kind::Runner, Place::Master, at("fun", 0))],
        ("saltutil", "runner") => vec![wraps(Kind::Runner, Place::Master, at("name", 0))],
        ("saltutil", "wheel") => vec![wraps(Kind::Wheel, Place::Master, at("name", 0))],
        ("saltcheck", "run_test") => vec![RunsAny(Kind::Local, Place::Target)],
        ("transactional_update", "single") => of_state_module("single"),
        ("chroot" | "docker" | "transactional_update", "apply" | "highstate" | "sls" | "sls_build")
        | ("saltcheck", "state_apply") => vec![RunsStates],
        _ => Vec::new(),
    }
}

fn renderer(module: &str, name: &str) -> Vec<Behaviour> {
    use Behaviour::*;
    match (module, name) {
        ("slsutil", "renderer") => {
            vec![
                RendersFile(at("path", 0)),
                CodeIf(vec![at("string", 1), at("default_renderer", 2), keyword("input_data")]),
            ]
        }
        ("cp", "get_template") => vec![RendersFile(at("path", 0))],
        ("winrepo", "show_sls") => vec![RendersFile(at("name", 0))],
        ("jinja", "import_json" | "import_yaml" | "load_map") | ("file", "apply_template_on_contents") => vec![Code],
        ("pillar", "ext") | ("highstate_doc", "processor_markdown") => vec![Code],
        ("highstate_doc", "render") => {
            vec![CodeIf(vec![at("jinja_template_text", 0), at("jinja_template_function", 1), keyword("processor")])]
        }
        ("highstate_doc", "process_lowstates") => vec![CodeIf(keywords(&["processor"]))],
        ("http", "query" | "wait_for_successful_query") => vec![CodeIf(keywords(&["data_render", "header_render"]))],
        ("yaml", "lint") => vec![CodeIf(vec![at("pre_render", 2)])],
        ("virt", "init") => vec![CodeIf(vec![at("seed_cmd", 14)])],
        // These render what they send to a device, unless they are told not to.
        ("jira", "create_issue")
        | ("napalm", "compliance_report" | "netmiko_config" | "nxos_api_config" | "pyeapi_config")
        | ("net", "load_template")
        | ("napalm", "junos_call" | "netmiko_fun")
        | ("netmiko", "send_config")
        | ("nxos", "add_config" | "cmd" | "config" | "delete_config" | "replace" | "save_running_config")
        | ("nxos", "remove_user" | "set_password" | "set_role" | "unset_role")
        | ("nxos_api" | "pyeapi", "config") => vec![Code],
        ("archive", "gunzip" | "gzip") | ("debconf", "set_template") | ("file", "get_managed") => vec![template(1)],
        ("archive", "cmd_zip" | "rar" | "zip") => vec![template(2)],
        ("archive", "unrar") | ("cp", "get_dir") => vec![template(3)],
        ("kubernetes", "replace_configmap" | "replace_secret") => vec![template(3)],
        ("archive", "cmd_unzip" | "unzip") | ("cp", "get_file") => vec![template(4)],
        ("kubernetes", "create_configmap" | "create_secret" | "replace_deployment" | "replace_service") => {
            vec![template(4)]
        }
        ("archive", "tar") | ("kubernetes", "create_deployment" | "create_pod" | "create_service") => vec![template(5)],
        ("cmd", "powershell" | "powershell_all") => vec![template(7)],
        ("cmd", "run_bg" | "shell") | ("file", "check_managed" | "check_managed_changes") => vec![template(8)],
        ("cmd", "retcode" | "run" | "run_all" | "run_stderr" | "run_stdout" | "script" | "script_retcode") => {
            vec![template(9)]
        }
        _ => Vec::new(),
    }
}

/// Outside of the module `cmd`, whose functions are what they say.
fn shell(module: &str, name: &str) -> Vec<Behaviour> {
    match (module, name) {
        ("at", "at")
        | ("container_resource" | "transactional_update", "run")
        | ("cron", "set_job" | "set_special" | "write_cron_file" | "write_cron_file_verbose")
        | ("incron", "set_job" | "write_incron_file" | "write_incron_file_verbose")
        | ("docker" | "lxc" | "nspawn", "retcode" | "run" | "run_all" | "run_stderr" | "run_stdout")
        | ("docker", "script" | "script_retcode")
        | ("django", "command")
        | ("git", "submodule")
        | ("hadoop", "dfs")
        | ("jenkins", "run")
        | ("lxd", "container_execute")
        | ("parallels", "exec")
        | ("postfix", "set_master")
        | ("rvm" | "rbenv" | "pyenv", "do" | "do_with_ruby" | "do_with_python")
        | ("service", "launchctl")
        | ("swarm", "service_create") => vec![Behaviour::Code],
        _ => Vec::new(),
    }
}

fn of_runner(module: &str, name: &str) -> Vec<Behaviour> {
    use Behaviour::*;
    let on_minions = |by| wraps(Kind::Local, Place::Unknown, by);
    let states = |by, names| Wraps { kind: Kind::State, place: Place::Unknown, by: vec![by], names };
    match (module, name) {
        // On the master's own host, from where any minion can be reached.
        ("salt", "cmd") => vec![on_minions(at("fun", 0))],
        ("salt", "execute") | ("ssh", "cmd") | ("survey", "diff" | "hash") => vec![Publishes, on_minions(at("fun", 1))],
        ("mine", "update") => {
            let by = vec![at("mine_functions", 3)];
            vec![Publishes, Wraps { kind: Kind::Local, place: Place::Unknown, by, names: Names::Mine }]
        }
        ("queue", "insert_runner") => vec![wraps(Kind::Runner, Place::Master, at("fun", 0))],
        ("queue", "process_runner") => vec![RunsAny(Kind::Runner, Place::Unknown)],
        ("reactor", "add") => vec![Publishes, RunsConfigured],
        ("state", "orchestrate" | "orchestrate_show_sls") => {
            let publishes = (name == "orchestrate").then_some(Publishes);
            publishes.into_iter().chain([RunsStates, CodeIf(vec![at("pillar_enc", 6)])]).collect()
        }
        ("state", "orchestrate_single") => {
            vec![Publishes, states(at("fun", 0), Names::Plain), RunsStates, commands_of_a_state()]
        }
        ("state", "orchestrate_high") => vec![Publishes, states(at("data", 0), Names::HighState), Code],
        ("state", "graph" | "graph_highstate") => vec![Publishes, RunsStates],
        ("http", "query") => vec![CodeIf(keywords(&["data_render", "header_render"]))],
        ("manage", "bootstrap" | "bootstrap_psexec") => vec![Code],
        ("winrepo", "genrepo") => vec![CodeIf(vec![at("opts", 0)])],
        ("batch", "stop") | ("doc", "execution") | ("jobs", "active") | ("resource", "refresh") => vec![Publishes],
        ("manage", "down" | "key_regen" | "safe_accept" | "status" | "up" | "versions") => vec![Publishes],
        ("cloud", "action" | "create" | "destroy" | "map_run" | "profile") => vec![Publishes],
        ("drac" | "lxc" | "virt" | "vmadm", _) => vec![Publishes],
        _ => Vec::new(),
    }
}

fn of_wheel(module: &str, name: &str) -> Vec<Behaviour> {
    match (module, name) {
        // The master's files are trusted, so to write one is to write code.
        ("file_roots" | "pillar_roots", "write") | ("config", "apply" | "update_config") => vec![Behaviour::Code],
        _ => Vec::new(),
    }
}

fn of_state(module: &str, name: &str) -> Vec<Behaviour> {
    use Behaviour::*;
    match (module, name) {
        ("module" | "loop", _) | ("schedule", "present") | ("cmd", "call" | "wait_call") => {
            vec![RunsAny(Kind::Local, Place::Target)]
        }
        ("salt", "state") => vec![Publishes, Code],
        ("salt", "function") => vec![Publishes, RunsAny(Kind::Local, Place::Unknown)],
        ("salt", "runner" | "parallel_runners") => vec![RunsAny(Kind::Runner, Place::Unknown)],
        ("salt", "wheel") => vec![RunsAny(Kind::Wheel, Place::Unknown)],
        ("at" | "cron" | "incron", "present" | "file" | "watch") | ("idem", "state") => vec![Code],
        ("file", "mod_run_check_cmd") | ("netconfig", "managed") => vec![Code],
        ("http", "query" | "wait_for_successful_query") => vec![CodeIf(keywords(&["data_render", "header_render"]))],
        _ => Vec::new(),
    }
}
