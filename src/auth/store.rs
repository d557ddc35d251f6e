//! Accounts, signing keys and logouts in the SQL database.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    Account, Belongings, Rules,
    audit::{AccountChange, Trail},
    delegation::LastLogin,
};
use crate::{
    db::{Db, DbError, execute, in_time, read, select, write_to},
    model::{Timestamp, User},
};

#[derive(Clone, Debug)]
pub struct Store(Db, Option<i64>);

/// How many changes and logouts there have been.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts {
    pub changes: i64,
    pub logouts: i64,
}

pub struct EncryptedKey {
    pub id: i64,
    pub encrypted: String,
    pub created_at: Timestamp,
}

const INSERT_AUDIT: &str =
    "INSERT INTO account_changes (serial, made_at, made_by, what, subject, detail, eauth, address, logged)
                            SELECT changes, $1, $2, $3, $4, $5, $6, $7, FALSE FROM auth_state";

/// Runs queries in one transaction that counts as a change, and tells whether the last one touched a row.
/// If it did, the audit record is stored too. The counter is updated first, so its row lock orders all changes.
macro_rules! change {
    ($store:expr, $audit:expr, $($query:expr),+) => {
        in_time(async {
            write_to!($store.0, |pool| {
                let mut transaction = pool.begin_with($store.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let count = sqlx::query("UPDATE auth_state SET changes = changes + 1 WHERE changes = COALESCE($1, changes)");
                if count.bind($store.1).execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                let touched = [$($query.execute(&mut *transaction).await?.rows_affected()),+];
                let audit: Option<&AccountChange> = $audit;
                let is_changed = touched.last() != Some(&0);
                if let Some(audit) = audit.filter(|_| is_changed) {
                    let insert = sqlx::query(INSERT_AUDIT).bind(audit.made_at.micros()).bind(&audit.made_by.name);
                    let insert = insert.bind(&audit.what).bind(&audit.subject).bind(&audit.detail);
                    let insert = insert.bind(&audit.made_by.eauth).bind(audit.from.map(|from| from.to_string()));
                    insert.execute(&mut *transaction).await?;
                }
                transaction.commit().await?;
                Ok(is_changed)
            })
        })
        .await
    };
}

/// Binds an account to `$1` to `$8`.
macro_rules! with_account {
    ($sql:literal, $account:expr) => {
        sqlx::query($sql)
            .bind(&$account.user.eauth)
            .bind(&$account.user.name)
            .bind(&$account.id)
            .bind(&$account.secret_hash)
            .bind(json(&$account.perms))
            .bind($account.created_at.micros())
            .bind($account.expires_at.map(Timestamp::micros))
            .bind($account.made_by.as_ref().map(|user| serde_json::json!(user).to_string()))
    };
}

fn json(perms: &[Value]) -> String {
    Value::from(perms).to_string()
}

impl Store {
    pub fn new(db: Db) -> Self {
        Self(db, None)
    }

    /// The same store, in which a change is made only while there have been just this many.
    pub fn at(&self, counts: Counts) -> Self {
        Self(self.0.clone(), Some(counts.changes))
    }

    pub async fn counts(&self) -> Result<Counts, DbError> {
        const SQL: &str = "SELECT changes, logouts FROM auth_state";
        let (changes, logouts) =
            in_time(async { read!(self.0, |pool| sqlx::query_as(SQL).fetch_one(pool).await) }).await?;
        Ok(Counts { changes, logouts })
    }

    pub async fn accounts(&self) -> Result<Vec<Account>, DbError> {
        type Text = Option<String>;
        type Row =
            (String, String, String, String, String, i64, Option<i64>, Option<i64>, Text, Text, Text, Option<i64>);
        const SQL: &str = "SELECT eauth, name, id, secret_hash, perms, created_at, expires_at, last_used_at, made_by,
                           rotated_by, earlier_hash, earlier_until FROM accounts ORDER BY eauth, name";
        let rows: Vec<Row> = select!(self.0, SQL)?;
        let account = |row: Row| {
            let (
                eauth,
                name,
                id,
                secret_hash,
                perms,
                created_at,
                expires_at,
                last_used_at,
                made_by,
                rotated_by,
                earlier_hash,
                earlier_until,
            ) = row;
            Account {
                user: User { eauth, name },
                id,
                secret_hash,
                // Permissions that cannot be parsed permit nothing.
                perms: serde_json::from_str(&perms).unwrap_or_default(),
                created_at: Timestamp::from_micros(created_at),
                expires_at: expires_at.map(Timestamp::from_micros),
                last_used_at: last_used_at.map(Timestamp::from_micros),
                made_by: made_by.and_then(|user| serde_json::from_str(&user).ok()),
                rotated_by: rotated_by.and_then(|users| serde_json::from_str(&users).ok()).unwrap_or_default(),
                earlier_secret: earlier_hash.zip(earlier_until.map(Timestamp::from_micros)),
            }
        };
        Ok(rows.into_iter().map(account).collect())
    }

    /// False if the name is taken.
    pub async fn add(&self, account: &Account, audit: &AccountChange) -> Result<bool, DbError> {
        change!(
            self,
            Some(audit),
            with_account!(
                "INSERT INTO accounts (eauth, name, id, secret_hash, perms, created_at, expires_at, made_by, rotated_by)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
                account
            )
            .bind(serde_json::json!(account.rotated_by).to_string())
        )
    }

    pub async fn admin_made(&self) -> Result<bool, DbError> {
        Ok(select!(self.0, "SELECT admin_made FROM auth_state")?.contains(&(true,)))
    }

    /// Adds the account once in the life of the database, so that a removed `admin` stays removed.
    pub async fn add_admin(&self, account: &Account, audit: &AccountChange) -> Result<bool, DbError> {
        change!(
            self,
            Some(audit),
            with_account!(
                "INSERT INTO accounts (eauth, name, id, secret_hash, perms, created_at, expires_at, made_by)
                 SELECT $1, $2, $3, $4, $5, $6, $7, $8 FROM auth_state WHERE NOT admin_made ON CONFLICT DO NOTHING",
                account
            ),
            sqlx::query("UPDATE auth_state SET admin_made = TRUE"),
            sqlx::query("UPDATE accounts SET id = id WHERE id = $1").bind(&account.id)
        )
    }

    /// `None` leaves a field as it is. False if there is no such account.
    pub async fn edit(
        &self,
        user: &User,
        secret_hash: Option<String>,
        perms: Option<&[Value]>,
        expires_at: Option<Option<Timestamp>>,
        audit: &AccountChange,
    ) -> Result<bool, DbError> {
        const SQL: &str = "UPDATE accounts SET secret_hash = COALESCE($3, secret_hash), perms = COALESCE($4, perms),
                           expires_at = CASE WHEN $5 THEN $6 ELSE expires_at END WHERE eauth = $1 AND name = $2";
        change!(
            self,
            Some(audit),
            sqlx::query(SQL)
                .bind(&user.eauth)
                .bind(&user.name)
                .bind(&secret_hash)
                .bind(perms.map(json))
                .bind(expires_at.is_some())
                .bind(expires_at.flatten().map(Timestamp::micros))
        )
    }

    /// Stores a key's new secret. False if its secret is no longer the `earlier` one.
    pub async fn rotate(&self, key: &Account, earlier: &str, audit: &AccountChange) -> Result<bool, DbError> {
        const SQL: &str = "UPDATE accounts SET secret_hash = $3, earlier_hash = $2, earlier_until = $4, rotated_by = $5
                           WHERE id = $1 AND secret_hash = $2";
        change!(
            self,
            Some(audit),
            sqlx::query(SQL)
                .bind(&key.id)
                .bind(earlier)
                .bind(&key.secret_hash)
                .bind(key.earlier_secret.as_ref().map(|(_, until)| until.micros()))
                .bind(serde_json::json!(key.rotated_by).to_string())
        )
    }

    pub async fn belongings(&self, account: &Account) -> Result<Belongings, DbError> {
        Belongings::of(&self.0, account, &self.accounts().await?).await
    }

    /// False if there is no such account.
    pub async fn remove(&self, user: &User, audit: &AccountChange) -> Result<bool, DbError> {
        const SQL: &str = "DELETE FROM accounts WHERE eauth = $1 AND name = $2";
        change!(self, Some(audit), sqlx::query(SQL).bind(&user.eauth).bind(&user.name))
    }

    /// Copies the changes that no replica has yet to the audit trail and the log. A crash can repeat a line, not lose one.
    pub async fn log_changes(&self) -> Result<(), DbError> {
        const SELECT: &str =
            "SELECT serial, made_at, made_by, what, subject, detail, eauth, address FROM account_changes
                              WHERE NOT logged ORDER BY serial";
        const MARK: &str =
            "UPDATE account_changes SET logged = TRUE WHERE NOT logged AND serial <= $1 RETURNING serial";
        type Row = (i64, i64, String, String, String, String, String, Option<String>);
        let change = |(serial, made_at, name, what, subject, detail, eauth, from): Row| {
            let made_at = Timestamp::from_micros(made_at);
            let from = from.and_then(|from| from.parse().ok());
            (serial, AccountChange { made_at, made_by: User { eauth, name }, from, what, subject, detail })
        };
        let changes = Vec::from_iter(select!(self.0, SELECT)?.into_iter().map(change));
        let Some((last, _)) = changes.last() else { return Ok(()) };
        Trail::new(self.0.clone())
            .add(changes.iter().map(|(serial, change)| change.record(*serial).into()).collect())
            .await?;
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let own: Vec<i64> = sqlx::query_scalar(MARK).bind(last).fetch_all(&mut *transaction).await?;
                changes.iter().filter(|(serial, _)| own.contains(serial)).for_each(|(_, change)| change.log());
                transaction.commit().await
            })
        })
        .await
    }

    pub async fn end_sessions(&self, user: &User, audit: &AccountChange) -> Result<(), DbError> {
        const SQL: &str = "INSERT INTO ended_sessions (eauth, name, ended_at) VALUES ($1, $2, $3)
                           ON CONFLICT (eauth, name) DO UPDATE SET ended_at = $3";
        change!(self, Some(audit), sqlx::query(SQL).bind(&user.eauth).bind(&user.name).bind(audit.made_at.micros()))
            .map(drop)
    }

    pub async fn ended_sessions(&self) -> Result<HashMap<User, Timestamp>, DbError> {
        let rows: Vec<(String, String, i64)> = select!(self.0, "SELECT eauth, name, ended_at FROM ended_sessions")?;
        Ok(rows.into_iter().map(|(eauth, name, at)| (User { eauth, name }, Timestamp::from_micros(at))).collect())
    }

    pub async fn rules(&self) -> Result<Rules, DbError> {
        let rows: Vec<(i64, String)> =
            select!(self.0, "SELECT revision, document FROM rules ORDER BY revision DESC LIMIT 1")?;
        Ok(rows.first().map(|(revision, document)| Rules::stored(*revision, document)).unwrap_or_default())
    }

    /// False if someone else has just stored this revision.
    pub async fn add_rules(&self, revision: i64, document: &str, by: &User) -> Result<bool, DbError> {
        const SQL: &str =
            "INSERT INTO rules (revision, document, made_at, made_by) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let now = Timestamp::now().micros();
        let by = by.to_string();
        change!(self, None, sqlx::query(SQL).bind(revision).bind(document).bind(now).bind(&by))
    }

    pub async fn last_logins(&self) -> Result<Vec<(User, LastLogin)>, DbError> {
        type Row = (String, String, i64, i64, String);
        let rows: Vec<Row> = select!(self.0, "SELECT eauth, name, issued_at, expires_at, basis FROM last_logins")?;
        let login = |(eauth, name, issued_at, expires_at, basis): Row| {
            let [issued_at, expires_at] = [issued_at, expires_at].map(Timestamp::from_micros);
            let basis = serde_json::from_str(&basis).ok()?;
            Some((User { eauth, name }, LastLogin { issued_at, expires_at, basis }))
        };
        Ok(rows.into_iter().filter_map(login).collect())
    }

    /// Does nothing if a newer login is stored.
    pub async fn save_last_login(&self, user: &User, login: &LastLogin) -> Result<(), DbError> {
        const SQL: &str =
            "INSERT INTO last_logins (eauth, name, issued_at, expires_at, basis) VALUES ($1, $2, $3, $4, $5)
                           ON CONFLICT (eauth, name) DO UPDATE SET issued_at = $3, expires_at = $4, basis = $5
                           WHERE last_logins.issued_at <= $3";
        change!(
            self,
            None,
            sqlx::query(SQL)
                .bind(&user.eauth)
                .bind(&user.name)
                .bind(login.issued_at.micros())
                .bind(login.expires_at.micros())
                .bind(serde_json::json!(login.basis).to_string())
        )
        .map(drop)
    }

    pub async fn note_use(&self, id: &str, at: Timestamp) -> Result<(), DbError> {
        const SQL: &str = "UPDATE accounts SET last_used_at = $2 WHERE id = $1 AND COALESCE(last_used_at, 0) < $2";
        execute!(self.0, SQL, id, at.micros()).map(drop)
    }

    pub async fn signing_keys(&self) -> Result<Vec<EncryptedKey>, DbError> {
        let rows: Vec<(i64, String, i64)> = select!(self.0, "SELECT id, sealed, created_at FROM signing_keys")?;
        let key = |(id, encrypted, created_at)| EncryptedKey {
            id,
            encrypted,
            created_at: Timestamp::from_micros(created_at),
        };
        Ok(rows.into_iter().map(key).collect())
    }

    /// Does nothing if another replica came first.
    pub async fn add_first_signing_key(&self, encrypted: &str) -> Result<(), DbError> {
        const SQL: &str = "INSERT INTO signing_keys (id, sealed, created_at) SELECT changes, $1, $2 FROM auth_state
                           WHERE NOT EXISTS (SELECT 1 FROM signing_keys)";
        change!(self, None, sqlx::query(SQL).bind(encrypted).bind(Timestamp::now().micros())).map(drop)
    }

    pub async fn add_signing_key(
        &self,
        encrypted: &str,
        drop_others: bool,
        audit: &AccountChange,
    ) -> Result<(), DbError> {
        const SQL: &str = "INSERT INTO signing_keys (id, sealed, created_at) SELECT changes, $1, $2 FROM auth_state";
        change!(
            self,
            Some(audit),
            sqlx::query("DELETE FROM signing_keys WHERE $1").bind(drop_others),
            sqlx::query(SQL).bind(encrypted).bind(Timestamp::now().micros())
        )
        .map(drop)
    }

    /// The sessions that ended after the first `seen` logouts, each with the time at which it would have expired.
    pub async fn logouts_after(&self, seen: i64) -> Result<Vec<(String, Timestamp)>, DbError> {
        const SQL: &str = "SELECT session, expires_at FROM logouts WHERE serial > $1";
        let rows: Vec<(String, i64)> = select!(self.0, SQL, seen)?;
        Ok(rows.into_iter().map(|(session, expires_at)| (session, Timestamp::from_micros(expires_at))).collect())
    }

    /// Also forgets the logouts of sessions that had expired at `horizon`.
    pub async fn log_out(&self, session: &str, expires_at: Timestamp, horizon: Timestamp) -> Result<(), DbError> {
        const ADD: &str = "INSERT INTO logouts (serial, session, expires_at) SELECT logouts, $1, $2 FROM auth_state";
        const FORGET: &str = "DELETE FROM logouts WHERE expires_at < $1";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                sqlx::query("UPDATE auth_state SET logouts = logouts + 1").execute(&mut *transaction).await?;
                sqlx::query(ADD).bind(session).bind(expires_at.micros()).execute(&mut *transaction).await?;
                sqlx::query(FORGET).bind(horizon.micros()).execute(&mut *transaction).await?;
                transaction.commit().await
            })
        })
        .await
    }
}
