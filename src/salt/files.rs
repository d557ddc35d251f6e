//! The files that a state for a whole folder has written or removed.

use serde_json::Value;

/// `name` is the state's, and is not among them.
pub fn touched_by(fun: &str, name: &str, changes: &Value) -> impl Iterator<Item = String> {
    let is_for_folder = ["file.recurse", "file.directory", "file.tidied", "archive.extracted"].contains(&fun);
    let changes = if is_for_folder { changes } else { &Value::Null };
    let folder = name.trim_end_matches(['/', '\\']);
    let listed = |field: &str| changes[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    let keys = changes.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let is_inside = move |path: &&str| {
        path.strip_prefix(folder).is_some_and(|rest| rest.len() > 1 && rest.starts_with(['/', '\\']))
    };
    let whole = keys.chain(listed("removed")).filter(is_inside).map(str::to_owned);
    // An archive names its members from its own root, and its folders with a slash at the end.
    let members = listed("extracted_files").map(|member| member.trim_start_matches("./").trim_end_matches('/'));
    let members = members.filter(|member| !member.is_empty());
    whole.chain(members.map(move |member| format!("{folder}/{member}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn touched(fun: &str, name: &str, changes: &Value) -> Vec<String> {
        touched_by(fun, name, changes).collect()
    }

    #[test]
    fn only_what_is_inside_the_folder_counts() {
        let changes =
            json!({"/etc/app": {}, "/etc/app/a": {}, "/etc/apple": {}, "user": "root", "removed": ["/etc/app/b"]});
        assert_eq!(touched("file.recurse", "/etc/app/", &changes), ["/etc/app/a", "/etc/app/b"]);
        assert_eq!(touched("module.run", "/etc/app", &changes), [""; 0]);
        let changes = json!({"extracted_files": ["./", "./bin/", "./bin/run", "README"]});
        assert_eq!(
            touched("archive.extracted", "/opt/app", &changes),
            ["/opt/app/bin", "/opt/app/bin/run", "/opt/app/README"]
        );
    }
}
