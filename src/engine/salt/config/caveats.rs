//! The master's settings that limit what saltgate can know or do, each with what follows from it.

use serde_json::Value;

use super::MasterConfig;
use crate::salt::python;

const NO_RETURNS: &str = "the master's job cache has no returns that saltgate can read. Jobs from a time when saltgate \
    was away are not filled in, a return from such a time is lost, and a return above max_event_size stays trimmed";
const NO_DATA: &str = "saltgate cannot read grains and pillar, so a user who is held to some minions can neither use \
    nor be granted a target that needs them";
const NO_KEYS: &str = "saltgate cannot read the minions' keys. A user who is held to some minions can run nothing, \
    /v1/minions has only those that have returned, and a minion that masters share counts as one for each";
const TOKENS_STAY: &str =
    "a logout ends the session in saltgate, but the Salt token stays on the master until it expires";

impl MasterConfig {
    /// Warnings about the master's settings. `saltgate check` shows them, and so does the log at each start.
    pub fn caveats(&self) -> Vec<(&'static str, &'static str)> {
        let differs = |key, usual: &str| self.get(key).is_some_and(|value| python::is_true(value) && value != usual);
        let blacklist = self.get("publisher_acl_blacklist").unwrap_or(&Value::Null);
        let eauths = self.get("external_auth").and_then(Value::as_object);
        let all = [
            (
                "external_auth",
                eauths.is_some_and(|eauths| eauths.contains_key("rest") && eauths.len() > 1),
                "the eauth rest turns keep_acl_in_token on, and the master then permits nothing to a token of any other \
                 eauth whose module gives no permissions, such as pam",
            ),
            ("job_cache", self.is_off("job_cache"), NO_RETURNS),
            ("ext_job_cache", self.has("ext_job_cache"), NO_RETURNS),
            ("master_job_cache", differs("master_job_cache", "local_cache"), NO_RETURNS),
            (
                "runner_returns",
                self.is_off("runner_returns"),
                "runners from a time when saltgate was away are not filled in",
            ),
            (
                "minion_data_cache",
                self.is_off("minion_data_cache"),
                "saltgate asks the minions whether a grain or pillar target means them. One that is down fails such a \
                 job, and a user who is held to some minions can neither use nor be granted such a target",
            ),
            ("cache", differs("cache", "localfs"), NO_DATA),
            ("pillar.cache_driver", differs("pillar.cache_driver", "localfs"), NO_DATA),
            ("keys.cache_driver", !self.has_key_files(), NO_KEYS),
            ("cache", differs("cache", "localfs") && !self.has("eauth_tokens.cache_driver"), TOKENS_STAY),
            ("eauth_tokens", differs("eauth_tokens", "localfs"), TOKENS_STAY),
            ("eauth_tokens.cache_driver", differs("eauth_tokens.cache_driver", "localfs"), TOKENS_STAY),
            (
                "token_expire_user_override",
                self.has("token_expire_user_override"),
                "a login through saltgate always lasts for token_expire",
            ),
            (
                "publisher_acl_blacklist",
                python::is_true(&blacklist["modules"]),
                "the master refuses these functions for every user. If test.ping or saltutil.find_job is among them, \
                 batches cannot start, and a job with a silent minion ends only after five minutes",
            ),
            (
                "publisher_acl_blacklist",
                python::is_true(&blacklist["users"]),
                "the master compares these with its own user, or with sudo_NAME for saltgate's users, and never with an eauth's names",
            ),
            (
                "sudo_acl",
                self.has("sudo_acl") && self.has("publisher_acl"),
                "publisher_acl does not limit saltgate's own users, and the master may credit their jobs to root",
            ),
            (
                "order_masters",
                self.syndic_wait.is_some(),
                "a job whose target is no list of ids takes at least syndic_wait, and fails while a syndic is down",
            ),
            (
                "syndic_master",
                differs("syndic_master", "masterofmasters"),
                "if the master above has a saltgate on this database, run none here: these minions belong to that master",
            ),
            (
                "cluster_id",
                self.has("cluster_id"),
                "run a replica beside each peer, all with one --master-name: a runner is judged and cancelled only on its own peer",
            ),
            (
                "enable_ssh_minions",
                self.has("enable_ssh_minions"),
                "roster hosts get local calls too, but cannot be asked whether they still work, and are out of reach \
                 of saltgate's own users who are held to some minions",
            ),
            (
                "range_server",
                differs("range_server", "range:80"),
                "a user who is held to some minions cannot use a range target",
            ),
        ];
        all.into_iter().filter(|(_, applies, _)| *applies).map(|(setting, _, text)| (setting, text)).collect()
    }
}
