//! Converts the rules that an earlier release stored.

use serde_json::Value;

use super::rules::has_eauth;
use crate::db::{Db, DbError, from_json, sql};

pub async fn convert(db: &Db) -> Result<(), DbError> {
    db.convert("users in rules", async {
        let newest = sql("SELECT max(revision) FROM rules").one::<Option<i64>>(db).await?;
        let text = sql("SELECT document FROM rules WHERE revision = $1").bind(newest).optional::<String>(db).await?;
        // A document that is no JSON stays as it is, and denies every call.
        let Some(mut document) = text.and_then(|text| from_json::<Value>(&text).ok()) else { return Ok(()) };
        add_eauths(&mut document);
        let update = sql("UPDATE rules SET document = $2 WHERE revision = $1");
        update.bind(newest).bind(document.to_string()).execute(db).await.map(drop)
    })
    .await
}

/// A user without an eauth in a `when` binds that name under every eauth. In an `unless` it exempts nobody new.
fn add_eauths(document: &mut Value) {
    for rule in document.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(written) = rule.pointer_mut("/when/user") else { continue };
        let users = written.as_array().cloned().unwrap_or_else(|| vec![written.clone()]);
        let mut converted = Vec::new();
        for user in &users {
            let globs = match user.as_str().filter(|name| !has_eauth(name)) {
                // A glob such as `local*` also matches by the eauth.
                Some(glob) if glob.contains(['*', '?', '[']) => vec![user.clone(), format!("*:{glob}").into()],
                Some(name) => vec![format!("*:{name}").into()],
                None => vec![user.clone()],
            };
            for glob in globs {
                if !converted.contains(&glob) {
                    converted.push(glob);
                }
            }
        }
        if converted != users {
            *written = converted.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::read_rules;

    #[tokio::test]
    async fn a_stored_user_without_an_eauth_is_given_every_eauth_however_often_that_runs() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let rules = |ops: Value, several: Value| {
            json!({"rules": [
                {"name": "a", "when": {"user": ops}, "unless": {"user": "boss"}, "then": "deny"},
                {"name": "b", "when": {"user": several}, "then": "deny"},
                {"name": "c", "when": {"user": "key:ci"}, "then": "deny"},
            ]})
        };
        let stored = rules(json!("ops"), json!(["local*", "pam:kim"])).to_string();
        sql("INSERT INTO rules VALUES (1, $1, 0, 'local:admin')").bind(stored).execute(&db).await.unwrap();
        for _ in 0..2 {
            sql("INSERT INTO conversions (name) VALUES ('users in rules')").execute(&db).await.unwrap();
            let expected = rules(json!(["*:ops"]), json!(["local*", "*:local*", "pam:kim"]));
            assert_eq!(read_rules(&db).await.unwrap().document, expected);
        }
    }
}
