use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    cache::Cache,
    last_login::{LastLogin, StoredBasis},
    mirror::AccountMirror,
    store::{Logout, Store},
    *,
};
use crate::{
    config::AuthSettings,
    db::{Db, Topic, sql},
    engine::{
        Credential,
        salt::{MasterConfig, SaltEngine},
    },
    events::EventSender,
    model::{Timestamp, User},
    tasks::Tasks,
};

/// Beside the config of a master that is not running.
async fn start(folder: &std::path::Path, db: &Db, external_auth: serde_json::Value) -> Arc<Identity> {
    let config = json!({"root_dir": folder, "external_auth": external_auth});
    std::fs::write(folder.join("master"), config.to_string()).unwrap();
    let master = Arc::new(MasterConfig::load(folder).unwrap());
    let stopped = Tasks::default();
    stopped.stopping().cancel();
    let engine = SaltEngine::start(master.clone(), EventSender::new().0, &stopped);
    let settings = AuthSettings {
        token_lifetime: Duration::from_secs(600),
        oidc_issuer: None,
        oidc_audience: None,
        oidc_trusted_clients: Vec::new(),
        oidc_user_claim: String::new(),
        oidc_groups_claim: String::new(),
        oidc_acl: None,
        oidc_client_id: None,
        oidc_client_secret_file: None,
        oidc_scopes: Vec::new(),
    };
    let keyring = Keyring::open(&folder.join("secret")).unwrap();
    let masters = crate::cluster::Masters::alone(db.clone(), folder, &*engine, Arc::new(keyring.clone())).await;
    Identity::start(&settings, Some(&master), masters, engine, keyring, &Tasks::default()).await.unwrap().0
}

#[tokio::test]
async fn a_delegation_outlives_a_login_and_follows_its_owners_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let identity = start(folder.path(), &db, json!({})).await;
    let admin = Admin::new(db);
    let ann = User::new(LOCAL, "ann");
    admin.add_user("ann", "password one".into(), vec![json!("test.*")]).await.unwrap();
    let session =
        identity.sessions.login("ann", &"password one".into(), None, None, [127, 0, 0, 1].into()).await.unwrap();
    let stored = json!(identity.delegations.delegate(&session.principal).await.unwrap());
    let delegation: Delegation = serde_json::from_value(stored).unwrap();
    identity.sessions.logout(&session.principal).await.unwrap();
    let before = identity.delegations.resume(&delegation, Support::Nobody).await.unwrap();

    let change = Change { password: Some("password two".into()), perms: Some(vec![json!("@jobs")]), expires_at: None };
    admin.change(&ann, change).await.unwrap();
    before.ended().await;
    let after = identity.delegations.resume(&delegation, Support::Nobody).await.unwrap();
    assert_eq!((after.user(), after.perms()), (&ann, &[json!("@jobs")][..]));

    admin.remove(&ann).await.unwrap();
    admin.add_user("ann", "password two".into(), vec![json!("@jobs")]).await.unwrap();
    after.ended().await;
    assert!(matches!(
        identity.delegations.resume(&delegation, Support::Nobody).await,
        Err(IdentityError::Forbidden(_))
    ));
}

#[tokio::test]
async fn a_master_users_delegation_goes_by_the_present_external_auth_and_the_masters_key() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let stored = json!({"user": {"eauth": "pam", "name": "kim"}, "groups": ["ops"]});
    let delegation: Delegation = serde_json::from_value(stored).unwrap();
    let resume = async |external_auth| {
        start(folder.path(), &db, external_auth).await.delegations.resume(&delegation, Support::Sponsor).await
    };

    let kim = resume(json!({"pam": {"ops%": ["test.*"], "dba%": [".*"]}})).await.unwrap();
    assert_eq!(kim.perms(), [json!("test.*")]);
    assert!(matches!(&kim.grant.credential, Credential::MasterKey { user } if user == "kim"));
    for external_auth in [json!({"pam": {"dba%": [".*"]}}), json!({"ldap": {"ops%": [".*"]}})] {
        assert!(matches!(resume(external_auth).await, Err(IdentityError::NoPermissions)));
    }

    // No login of kim's is on record, so the stored groups count only for a sponsored delete.
    let identity = start(folder.path(), &db, json!({"pam": {"ops%": [".*"], "kim": ["test.*"]}})).await;
    assert_eq!(identity.delegations.resume(&delegation, Support::Nobody).await.unwrap().perms(), [json!("test.*")]);
}

#[tokio::test]
async fn a_stored_login_is_all_that_another_replica_reads() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let store = Store::new(db.clone());
    let keyring = Keyring::open(&folder.path().join("secret")).unwrap();
    let log_in = async |name: &str| {
        let now = Timestamp::now();
        let login = LastLogin { issued_at: now, expires_at: now, basis: StoredBasis::Groups(Vec::new()) };
        store.save_last_login(&User::new("pam", name), &login).await.unwrap();
    };
    let (key, _) = Admin::new(db.clone()).add_key("ci", vec![json!("test.*")], None).await.unwrap();
    log_in("kim").await;
    let mirror = AccountMirror::open(&store, folder.path()).await.unwrap();
    let cache = Cache::load(store.clone(), keyring, mirror, folder.path()).await.unwrap();

    // Nothing counts these two changes, so only a replica that read those rows again would see them.
    sql("DELETE FROM accounts").execute(&db).await.unwrap();
    sql("UPDATE last_logins SET name = 'renamed'").execute(&db).await.unwrap();
    log_in("lee").await;
    cache.catch_up().await;

    let snapshot = cache.snapshot();
    let mut names = Vec::from_iter(snapshot.last_logins.keys().map(|user| user.name.as_str()));
    names.sort_unstable();
    assert_eq!(names, ["kim", "lee"]);
    assert!(snapshot.accounts.contains_key(&key.user));
}

#[tokio::test]
async fn each_write_that_a_replica_must_read_notifies() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(None, folder.path()).await.unwrap();
    let store = Store::new(db.clone());
    let mut access = db.subscribe(Topic::Access);
    let mut was_notified = || {
        let has_changed = access.has_changed().unwrap();
        access.mark_unchanged();
        has_changed
    };
    let now = Timestamp::now();
    let (key, _) = Admin::new(db.clone()).add_key("ci", vec![json!("test.*")], None).await.unwrap();
    assert!(was_notified(), "an edit");
    let login = LastLogin { issued_at: now, expires_at: now, basis: StoredBasis::Groups(Vec::new()) };
    store.save_last_login(&User::new("pam", "kim"), &login).await.unwrap();
    assert!(was_notified(), "a login");
    store.log_out(&[Logout { session: "session".into(), expires_at: now }]).await.unwrap();
    assert!(was_notified(), "a logout");
    store.note_use(&key.id, now).await.unwrap();
    assert!(!was_notified(), "a use");
}
