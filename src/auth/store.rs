//! Accounts, signing keys and logouts in the SQL database.

use serde_json::Value;

use super::Account;
use crate::{
    db::{Db, DbError, in_time, read, write_to},
    model::{Timestamp, User},
};

#[derive(Clone, Debug)]
pub struct Store(Db);

/// How many changes and logouts there have been.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts {
    pub changes: i64,
    pub logouts: i64,
}

pub struct SealedKey {
    pub id: i64,
    pub sealed: String,
    pub created_at: Timestamp,
}

/// What to change in an account. `None` leaves a field as it is.
#[derive(Default)]
pub struct Edit {
    pub secret_hash: Option<String>,
    pub perms: Option<Vec<Value>>,
    pub expires_at: Option<Option<Timestamp>>,
}

/// Runs queries in one transaction that counts as a change, and tells whether the last one touched a row.
/// Counting comes first: its lock puts all changes in one order.
macro_rules! change {
    ($store:expr, $($query:expr),+) => {
        in_time(async {
            write_to!($store.0, |pool| {
                let mut transaction = pool.begin().await?;
                sqlx::query("UPDATE auth_state SET changes = changes + 1").execute(&mut *transaction).await?;
                let touched = [$($query.execute(&mut *transaction).await?.rows_affected()),+];
                transaction.commit().await?;
                Ok(touched.last() != Some(&0))
            })
        })
        .await
    };
}

macro_rules! select {
    ($store:expr, $query:expr) => {
        in_time(async { read!($store.0, |pool| $query.fetch_all(pool).await) }).await?
    };
}

/// Binds an account to `$1` to `$7`.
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
    };
}

fn json(perms: &[Value]) -> String {
    Value::from(perms).to_string()
}

impl Store {
    pub fn new(db: Db) -> Self {
        Self(db)
    }

    pub async fn counts(&self) -> Result<Counts, DbError> {
        const SQL: &str = "SELECT changes, logouts FROM auth_state";
        let (changes, logouts) =
            in_time(async { read!(self.0, |pool| sqlx::query_as(SQL).fetch_one(pool).await) }).await?;
        Ok(Counts { changes, logouts })
    }

    pub async fn accounts(&self) -> Result<Vec<Account>, DbError> {
        type Row = (String, String, String, String, String, i64, Option<i64>, Option<i64>);
        const SQL: &str = "SELECT eauth, name, id, secret_hash, perms, created_at, expires_at, last_used_at
                           FROM accounts ORDER BY eauth, name";
        let rows: Vec<Row> = select!(self, sqlx::query_as(SQL));
        let account = |(eauth, name, id, secret_hash, perms, created_at, expires_at, last_used_at): Row| Account {
            user: User { eauth, name },
            id,
            secret_hash,
            // What cannot be read permits nothing.
            perms: serde_json::from_str(&perms).unwrap_or_default(),
            created_at: Timestamp::from_micros(created_at),
            expires_at: expires_at.map(Timestamp::from_micros),
            last_used_at: last_used_at.map(Timestamp::from_micros),
        };
        Ok(rows.into_iter().map(account).collect())
    }

    /// False if the name is taken.
    pub async fn add(&self, account: &Account) -> Result<bool, DbError> {
        change!(
            self,
            with_account!(
                "INSERT INTO accounts (eauth, name, id, secret_hash, perms, created_at, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
                account
            )
        )
    }

    pub async fn admin_made(&self) -> Result<bool, DbError> {
        let made: Vec<bool> = select!(self, sqlx::query_scalar("SELECT admin_made FROM auth_state"));
        Ok(made.contains(&true))
    }

    /// Adds the account once in the life of the database, so that a removed `admin` stays removed.
    pub async fn add_admin(&self, account: &Account) -> Result<bool, DbError> {
        change!(
            self,
            with_account!(
                "INSERT INTO accounts (eauth, name, id, secret_hash, perms, created_at, expires_at)
                 SELECT $1, $2, $3, $4, $5, $6, $7 FROM auth_state WHERE NOT admin_made ON CONFLICT DO NOTHING",
                account
            ),
            sqlx::query("UPDATE auth_state SET admin_made = TRUE"),
            sqlx::query("UPDATE accounts SET id = id WHERE id = $1").bind(&account.id)
        )
    }

    /// False if there is no such account.
    pub async fn edit(&self, user: &User, edit: &Edit) -> Result<bool, DbError> {
        const SQL: &str = "UPDATE accounts SET secret_hash = COALESCE($3, secret_hash), perms = COALESCE($4, perms),
                           expires_at = CASE WHEN $5 THEN $6 ELSE expires_at END WHERE eauth = $1 AND name = $2";
        change!(
            self,
            sqlx::query(SQL)
                .bind(&user.eauth)
                .bind(&user.name)
                .bind(&edit.secret_hash)
                .bind(edit.perms.as_deref().map(json))
                .bind(edit.expires_at.is_some())
                .bind(edit.expires_at.flatten().map(Timestamp::micros))
        )
    }

    /// False if there is no such account.
    pub async fn remove(&self, user: &User) -> Result<bool, DbError> {
        const SQL: &str = "DELETE FROM accounts WHERE eauth = $1 AND name = $2";
        change!(self, sqlx::query(SQL).bind(&user.eauth).bind(&user.name))
    }

    pub async fn note_use(&self, id: &str, at: Timestamp) -> Result<(), DbError> {
        const SQL: &str = "UPDATE accounts SET last_used_at = $2 WHERE id = $1 AND COALESCE(last_used_at, 0) < $2";
        in_time(async {
            write_to!(self.0, |pool| sqlx::query(SQL).bind(id).bind(at.micros()).execute(pool).await.map(drop))
        })
        .await
    }

    pub async fn signing_keys(&self) -> Result<Vec<SealedKey>, DbError> {
        let rows: Vec<(i64, String, i64)> =
            select!(self, sqlx::query_as("SELECT id, sealed, created_at FROM signing_keys"));
        let key = |(id, sealed, created_at)| SealedKey { id, sealed, created_at: Timestamp::from_micros(created_at) };
        Ok(rows.into_iter().map(key).collect())
    }

    /// Does nothing if another replica came first.
    pub async fn add_first_signing_key(&self, sealed: &str) -> Result<(), DbError> {
        const SQL: &str = "INSERT INTO signing_keys (id, sealed, created_at) SELECT changes, $1, $2 FROM auth_state
                           WHERE NOT EXISTS (SELECT 1 FROM signing_keys)";
        change!(self, sqlx::query(SQL).bind(sealed).bind(Timestamp::now().micros())).map(drop)
    }

    pub async fn add_signing_key(&self, sealed: &str, drop_others: bool) -> Result<(), DbError> {
        const SQL: &str = "INSERT INTO signing_keys (id, sealed, created_at) SELECT changes, $1, $2 FROM auth_state";
        change!(
            self,
            sqlx::query("DELETE FROM signing_keys WHERE $1").bind(drop_others),
            sqlx::query(SQL).bind(sealed).bind(Timestamp::now().micros())
        )
        .map(drop)
    }

    /// The sessions that ended after the first `seen` logouts, each with the time at which it would have expired.
    pub async fn logouts_after(&self, seen: i64) -> Result<Vec<(String, Timestamp)>, DbError> {
        const SQL: &str = "SELECT session, expires_at FROM logouts WHERE serial > $1";
        let rows: Vec<(String, i64)> = select!(self, sqlx::query_as(SQL).bind(seen));
        Ok(rows.into_iter().map(|(session, expires_at)| (session, Timestamp::from_micros(expires_at))).collect())
    }

    /// Also forgets the logouts of sessions that had expired at `horizon`.
    pub async fn log_out(&self, session: &str, expires_at: Timestamp, horizon: Timestamp) -> Result<(), DbError> {
        const ADD: &str = "INSERT INTO logouts (serial, session, expires_at) SELECT logouts, $1, $2 FROM auth_state";
        const FORGET: &str = "DELETE FROM logouts WHERE expires_at < $1";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin().await?;
                sqlx::query("UPDATE auth_state SET logouts = logouts + 1").execute(&mut *transaction).await?;
                sqlx::query(ADD).bind(session).bind(expires_at.micros()).execute(&mut *transaction).await?;
                sqlx::query(FORGET).bind(horizon.micros()).execute(&mut *transaction).await?;
                transaction.commit().await
            })
        })
        .await
    }
}
