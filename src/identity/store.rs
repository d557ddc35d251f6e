//! Accounts, signing keys, logins and logouts in the SQL database.
//!
//! Each transaction that writes them first counts up in `auth_state`. That row's lock puts them in order, and its
//! counters tell a replica what to read.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    account::{Account, EarlierSecret},
    jwt::EncryptedKey,
    last_login::LastLogin,
};
use crate::{
    audit::{self, AccountChange},
    db::{Db, DbError, FromRow, Row, Topic, Transaction, sql, to_json},
    model::{Timestamp, User},
};

const SELECT_ACCOUNTS: &str =
    "SELECT eauth, name, id, secret_hash, perms, created_at, expires_at, last_used_at, made_by,
                               rotated_by, earlier_hash, earlier_until, changed_at FROM accounts ORDER BY eauth, name";
const SELECT_SIGNING_KEYS: &str = "SELECT id, encrypted, created_at FROM signing_keys";
const LOGOUTS_AT_ONCE: usize = 500;

#[derive(Clone, Debug)]
pub struct Store {
    db: Db,
}

/// A change to accounts or signing keys. No other can be made until it is committed or dropped.
pub struct Edit {
    transaction: Transaction,
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// To accounts, signing keys and ended sessions.
    pub changes: i64,
    pub logins: i64,
    pub logouts: i64,
}

pub struct LoginRow {
    pub user: User,
    /// `None` if it cannot be read. The user then counts as not logged in.
    pub login: Option<LastLogin>,
}

/// Its JSON form is in the mirror.
#[derive(Serialize, Deserialize)]
pub struct Logout {
    pub session: String,
    /// When the session would have expired.
    pub expires_at: Timestamp,
}

impl Logout {
    /// One whose session had expired by then is forgotten. That is a day ago, in case a clock is set back.
    pub fn horizon() -> Timestamp {
        Timestamp::now() - Duration::from_secs(24 * 3600)
    }
}

struct EndedSessionsRow {
    user: User,
    ended_at: Timestamp,
}

struct ChangeRow {
    serial: i64,
    change: AccountChange,
}

fn user_of(row: &Row) -> Result<User, DbError> {
    Ok(User { eauth: row.get("eauth")?, name: row.get("name")? })
}

impl FromRow for Counts {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { changes: row.get("changes")?, logins: row.get("logins")?, logouts: row.get("logouts")? })
    }
}

impl FromRow for Account {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let earlier_hash: Option<String> = row.get("earlier_hash")?;
        let earlier_until: Option<Timestamp> = row.get("earlier_until")?;
        Ok(Self {
            user: user_of(row)?,
            id: row.get("id")?,
            secret_hash: row.get("secret_hash")?,
            // One damaged row must not keep a revocation from being read. Such permissions permit nothing.
            perms: row.json("perms").unwrap_or_default(),
            made_by: row.json("made_by").unwrap_or_default(),
            rotated_by: row.json("rotated_by").unwrap_or_default(),
            created_at: row.get("created_at")?,
            changed_at: row.get("changed_at")?,
            expires_at: row.get("expires_at")?,
            last_used_at: row.get("last_used_at")?,
            earlier_secret: earlier_hash
                .zip(earlier_until)
                .map(|(hash, valid_until)| EarlierSecret { hash, valid_until }),
        })
    }
}

impl FromRow for EncryptedKey {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get("id")?, encrypted: row.get("encrypted")?, created_at: row.get("created_at")? })
    }
}

impl FromRow for LoginRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let issued_at = row.get("issued_at")?;
        let expires_at = row.get("expires_at")?;
        let login = row.json("basis").ok().map(|basis| LastLogin { issued_at, expires_at, basis });
        Ok(Self { user: user_of(row)?, login })
    }
}

impl FromRow for Logout {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { session: row.get("session")?, expires_at: row.get("expires_at")? })
    }
}

impl FromRow for EndedSessionsRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { user: user_of(row)?, ended_at: row.get("ended_at")? })
    }
}

impl FromRow for ChangeRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let change = AccountChange {
            made_at: row.get("made_at")?,
            made_by: User { eauth: row.get("eauth")?, name: row.get("made_by")? },
            from: row.get::<Option<String>>("address")?.and_then(|address| address.parse().ok()),
            what: row.get("what")?,
            subject: row.get("subject")?,
            detail: row.get("detail")?,
        };
        Ok(Self { serial: row.get("serial")?, change })
    }
}

impl Store {
    pub fn new(db: Db) -> Self {
        Self { db }
    }

    pub fn db(&self) -> &Db {
        &self.db
    }

    pub async fn counts(&self) -> Result<Counts, DbError> {
        sql("SELECT changes, logins, logouts FROM auth_state").one(&self.db).await
    }

    pub async fn accounts(&self) -> Result<Vec<Account>, DbError> {
        sql(SELECT_ACCOUNTS).all(&self.db).await
    }

    pub async fn admin_made(&self) -> Result<bool, DbError> {
        sql("SELECT admin_made FROM auth_state").one(&self.db).await
    }

    pub async fn signing_keys(&self) -> Result<Vec<EncryptedKey>, DbError> {
        sql(SELECT_SIGNING_KEYS).all(&self.db).await
    }

    /// The ids of the accounts, and the fingerprints of the signing keys, that have been removed.
    pub async fn revocations(&self) -> Result<Vec<String>, DbError> {
        sql("SELECT id FROM revocations").all(&self.db).await
    }

    pub async fn ended_sessions(&self) -> Result<HashMap<User, Timestamp>, DbError> {
        let rows: Vec<EndedSessionsRow> = sql("SELECT eauth, name, ended_at FROM ended_sessions").all(&self.db).await?;
        Ok(rows.into_iter().map(|row| (row.user, row.ended_at)).collect())
    }

    pub async fn logins_after(&self, serial: i64) -> Result<Vec<LoginRow>, DbError> {
        let select = sql("SELECT eauth, name, issued_at, expires_at, basis FROM last_logins WHERE serial > $1");
        select.bind(serial).all(&self.db).await
    }

    pub async fn logouts_after(&self, serial: i64) -> Result<Vec<Logout>, DbError> {
        sql("SELECT session, expires_at FROM logouts WHERE serial > $1").bind(serial).all(&self.db).await
    }

    async fn begin(&self, count_up: &'static str) -> Result<Transaction, DbError> {
        let mut transaction = self.db.begin().await?;
        sql(count_up).execute(&mut transaction).await?;
        transaction.notify(Topic::Access);
        Ok(transaction)
    }

    pub async fn edit(&self) -> Result<Edit, DbError> {
        Ok(Edit { transaction: self.begin("UPDATE auth_state SET changes = changes + 1").await? })
    }

    /// Does nothing if a newer login is stored.
    pub async fn save_last_login(&self, user: &User, login: &LastLogin) -> Result<(), DbError> {
        let mut transaction = self.begin("UPDATE auth_state SET logins = logins + 1").await?;
        sql("INSERT INTO last_logins (eauth, name, issued_at, expires_at, basis, serial)
             VALUES ($1, $2, $3, $4, $5, (SELECT logins FROM auth_state))
             ON CONFLICT (eauth, name) DO UPDATE
             SET issued_at = $3, expires_at = $4, basis = $5, serial = excluded.serial
             WHERE last_logins.issued_at <= $3")
        .bind(&user.eauth)
        .bind(&user.name)
        .bind(login.issued_at)
        .bind(login.expires_at)
        .bind(to_json(&login.basis)?)
        .execute(&mut transaction)
        .await?;
        transaction.commit().await
    }

    /// Also forgets those beyond the [horizon](Logout::horizon).
    pub async fn log_out(&self, logouts: &[Logout]) -> Result<(), DbError> {
        for some in logouts.chunks(LOGOUTS_AT_ONCE) {
            let mut transaction = self.db.begin().await?;
            for Logout { session, expires_at } in some {
                sql("UPDATE auth_state SET logouts = logouts + 1").execute(&mut transaction).await?;
                let insert =
                    sql("INSERT INTO logouts (serial, session, expires_at) SELECT logouts, $1, $2 FROM auth_state");
                insert.bind(session).bind(*expires_at).execute(&mut transaction).await?;
            }
            sql("DELETE FROM logouts WHERE expires_at < $1").bind(Logout::horizon()).execute(&mut transaction).await?;
            transaction.notify(Topic::Access);
            transaction.commit().await?;
        }
        Ok(())
    }

    /// No replica goes by this time, so it counts as no change.
    pub async fn note_use(&self, id: &str, at: Timestamp) -> Result<(), DbError> {
        let update = sql("UPDATE accounts SET last_used_at = $2 WHERE id = $1 AND COALESCE(last_used_at, 0) < $2");
        update.bind(id).bind(at).execute(&self.db).await.map(drop)
    }

    /// Copies to the audit trail and the log the changes that no replica has copied yet. A crash can repeat a line of
    /// the log, but not lose one.
    pub async fn log_changes(&self) -> Result<(), DbError> {
        let waiting = sql("SELECT serial FROM account_changes WHERE NOT logged LIMIT 1");
        if waiting.optional::<i64>(&self.db).await?.is_none() {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        let claim = sql("UPDATE account_changes SET logged = TRUE WHERE NOT logged RETURNING *");
        let mut rows: Vec<ChangeRow> = claim.all(&mut transaction).await?;
        rows.sort_by_key(|row| row.serial);
        let records = Vec::from_iter(rows.iter().map(|row| row.change.record(row.serial)));
        audit::insert(&self.db, &mut transaction, records).await?;
        rows.iter().for_each(|row| row.change.log());
        transaction.commit().await
    }
}

impl Edit {
    pub async fn accounts(&mut self) -> Result<Vec<Account>, DbError> {
        sql(SELECT_ACCOUNTS).all(&mut self.transaction).await
    }

    pub async fn find(&mut self, user: &User) -> Result<Option<Account>, DbError> {
        Ok(self.accounts().await?.into_iter().find(|account| account.user == *user))
    }

    /// False if the name is taken.
    pub async fn add(&mut self, account: &Account) -> Result<bool, DbError> {
        let added = sql(
            "INSERT INTO accounts (eauth, name, id, secret_hash, perms, created_at, expires_at, made_by, rotated_by)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        )
        .bind(&account.user.eauth)
        .bind(&account.user.name)
        .bind(&account.id)
        .bind(&account.secret_hash)
        .bind(to_json(&account.perms)?)
        .bind(account.created_at)
        .bind(account.expires_at)
        .bind(account.made_by.as_ref().map(to_json).transpose()?)
        .bind(to_json(&account.rotated_by)?)
        .execute(&mut self.transaction)
        .await?;
        Ok(added > 0)
    }

    /// True only once in the life of the database, so that a removed `admin` stays removed.
    pub async fn claim_first_admin(&mut self) -> Result<bool, DbError> {
        Ok(sql("UPDATE auth_state SET admin_made = TRUE WHERE NOT admin_made").execute(&mut self.transaction).await?
            > 0)
    }

    /// `None` leaves a field as it is. False if there is no such account.
    pub async fn update(
        &mut self,
        user: &User,
        secret_hash: Option<String>,
        perms: Option<&[Value]>,
        expires_at: Option<Option<Timestamp>>,
    ) -> Result<bool, DbError> {
        let updated = sql("UPDATE accounts SET secret_hash = COALESCE($3, secret_hash), perms = COALESCE($4, perms),
             expires_at = CASE WHEN $5 THEN $6 ELSE expires_at END,
             changed_at = CASE WHEN changed_at < $7 THEN $7 ELSE changed_at + 1 END WHERE eauth = $1 AND name = $2")
        .bind(&user.eauth)
        .bind(&user.name)
        .bind(secret_hash)
        .bind(perms.as_ref().map(to_json).transpose()?)
        .bind(expires_at.is_some())
        .bind(expires_at.flatten())
        .bind(Timestamp::now())
        .execute(&mut self.transaction)
        .await?;
        Ok(updated > 0)
    }

    /// Stores a key's new secret. False if its secret is no longer the `earlier` one.
    pub async fn rotate(&mut self, key: &Account, earlier: &str) -> Result<bool, DbError> {
        let updated = sql(
            "UPDATE accounts SET secret_hash = $3, earlier_hash = $2, earlier_until = $4, rotated_by = $5,
             changed_at = CASE WHEN changed_at < $6 THEN $6 ELSE changed_at + 1 END WHERE id = $1 AND secret_hash = $2",
        )
        .bind(&key.id)
        .bind(earlier)
        .bind(&key.secret_hash)
        .bind(key.earlier_secret.as_ref().map(|earlier| earlier.valid_until))
        .bind(to_json(&key.rotated_by)?)
        .bind(Timestamp::now())
        .execute(&mut self.transaction)
        .await?;
        Ok(updated > 0)
    }

    /// Stores an account's secret and rights with their own time.
    pub async fn overwrite(&mut self, account: &Account) -> Result<(), DbError> {
        sql("UPDATE accounts SET secret_hash = $2, perms = $3, expires_at = $4, rotated_by = $5, changed_at = $6,
             earlier_hash = $7, earlier_until = $8 WHERE id = $1")
        .bind(&account.id)
        .bind(&account.secret_hash)
        .bind(to_json(&account.perms)?)
        .bind(account.expires_at)
        .bind(to_json(&account.rotated_by)?)
        .bind(account.changed_at)
        .bind(account.earlier_secret.as_ref().map(|earlier| &earlier.hash))
        .bind(account.earlier_secret.as_ref().map(|earlier| earlier.valid_until))
        .execute(&mut self.transaction)
        .await
        .map(drop)
    }

    pub async fn remove(&mut self, user: &User) -> Result<(), DbError> {
        for statement in [
            "INSERT INTO revocations (id) SELECT id FROM accounts WHERE eauth = $1 AND name = $2 ON CONFLICT DO NOTHING",
            "DELETE FROM accounts WHERE eauth = $1 AND name = $2",
        ] {
            sql(statement).bind(&user.eauth).bind(&user.name).execute(&mut self.transaction).await?;
        }
        Ok(())
    }

    pub async fn end_sessions(&mut self, user: &User, at: Timestamp) -> Result<(), DbError> {
        let upsert = sql("INSERT INTO ended_sessions (eauth, name, ended_at) VALUES ($1, $2, $3)
             ON CONFLICT (eauth, name) DO UPDATE SET ended_at = $3 WHERE ended_sessions.ended_at < $3");
        upsert.bind(&user.eauth).bind(&user.name).bind(at).execute(&mut self.transaction).await.map(drop)
    }

    pub async fn signing_keys(&mut self) -> Result<Vec<EncryptedKey>, DbError> {
        sql(SELECT_SIGNING_KEYS).all(&mut self.transaction).await
    }

    pub async fn add_signing_key(&mut self, encrypted: &str) -> Result<(), DbError> {
        let insert = sql("INSERT INTO signing_keys (id, encrypted, created_at) SELECT changes, $1, $2 FROM auth_state");
        insert.bind(encrypted).bind(Timestamp::now()).execute(&mut self.transaction).await.map(drop)
    }

    pub async fn remove_signing_keys(&mut self) -> Result<(), DbError> {
        for key in self.signing_keys().await? {
            let revoke = sql("INSERT INTO revocations (id) VALUES ($1) ON CONFLICT DO NOTHING");
            revoke.bind(key.fingerprint()).execute(&mut self.transaction).await?;
        }
        sql("DELETE FROM signing_keys").execute(&mut self.transaction).await.map(drop)
    }

    /// Stores the change's audit record with it.
    pub async fn commit(mut self, audit: &AccountChange) -> Result<(), DbError> {
        sql("INSERT INTO account_changes (serial, made_at, made_by, what, subject, detail, eauth, address, logged)
             SELECT changes, $1, $2, $3, $4, $5, $6, $7, FALSE FROM auth_state")
        .bind(audit.made_at)
        .bind(&audit.made_by.name)
        .bind(&audit.what)
        .bind(&audit.subject)
        .bind(&audit.detail)
        .bind(&audit.made_by.eauth)
        .bind(audit.from.map(|address| address.to_string()))
        .execute(&mut self.transaction)
        .await?;
        self.transaction.commit().await
    }

    /// For what a gateway sets up by itself.
    pub async fn commit_unaudited(self) -> Result<(), DbError> {
        self.transaction.commit().await
    }
}
