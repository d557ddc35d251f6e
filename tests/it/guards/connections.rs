//! Where passwords go, and to which database saltgate talks.

use std::{net::TcpListener, process::Command};

use serde_json::json;

use crate::harness::{
    Gateway, Postgres,
    gateway::{ADMIN_PASSWORD, saltgate},
    services::program,
};

#[tokio::test]
async fn a_login_on_this_host_goes_past_the_proxy() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    for url in [gateway.url().to_owned(), gateway.url().replace("127.0.0.1", "localhost")] {
        let mut login = gateway.command(&["login", "admin", "--url", &url]);
        login.env("SALTGATE_PASSWORD", ADMIN_PASSWORD).env_remove("no_proxy").env_remove("NO_PROXY");
        assert!(login.env("http_proxy", &address).env("ALL_PROXY", &address).output().unwrap().status.success());
    }
    assert!(proxy.accept().is_err());
}

#[tokio::test]
async fn a_short_password_is_refused_wherever_one_is_set() {
    let (_, said) = Gateway::builder().embedded(1).env("SALTGATE_ADMIN_PASSWORD", "x").refused().await;
    assert!(said.contains("8 characters"), "{said}");
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    admin.post("/v1/users", json!({"name": "ann", "password": "1234567", "perms": ["test.*"]})).await.expect(422);
    admin.post("/v1/users", json!({"name": "ann", "password": "12345678", "perms": ["test.*"]})).await.expect(201);
    for command in [&["user", "add", "bob", "--perms", "test.*"][..], &["user", "change", "ann", "--new-password"]] {
        let output = gateway.command(command).env("SALTGATE_NEW_PASSWORD", "x").output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("8 characters"));
    }
}

#[tokio::test]
async fn tls_to_postgres_is_checked_as_psql_checks_it() {
    let postgres = Postgres::with_tls();
    let other = tempfile::tempdir().unwrap();
    let url = postgres.fresh_database();
    let wrong = other.path().join("wrong.pem");
    let make =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout key.pem -out wrong.pem";
    assert!(
        Command::new(program("openssl")).args(make.split(' ')).current_dir(&other).output().unwrap().status.success()
    );
    let right = postgres.root().join("ca.pem").display().to_string();
    let wrong = wrong.display().to_string();
    for (query, connects) in [
        ("sslmode=require".to_owned(), true),
        (format!("sslmode=require&sslrootcert={right}"), true),
        (format!("sslmode=verify-ca&sslrootcert={right}"), true),
        (format!("sslmode=verify-full&sslrootcert={right}"), true),
        (format!("sslmode=require&sslrootcert={wrong}"), false),
        (format!("sslmode=verify-ca&sslrootcert={wrong}"), false),
        // This server asks for no password, so there is nothing to bind.
        ("sslmode=require&channel_binding=require".to_owned(), false),
    ] {
        let url = format!("{url}?{query}");
        let psql = Command::new(program("psql")).args(["-X", "-c", "SELECT 1", &url]).output().unwrap();
        let own = saltgate().args(["user", "list", "--database", &url]).output().unwrap();
        let said = String::from_utf8_lossy(&own.stderr);
        assert_eq!([psql.status.success(), own.status.success()], [connects; 2], "{query}: {said}");
        assert!(connects || said.contains("certificate") || said.contains("channel_binding"), "{said}");
    }
    // Stricter than psql: the public authorities are trusted too, so only the name tells the server from a stranger.
    for mode in ["require", "verify-ca"] {
        let url = format!("{}?sslmode={mode}&sslrootcert={right}", url.replace("127.0.0.1", "localhost"));
        let own = saltgate().args(["user", "list", "--database", &url]).output().unwrap();
        let said = String::from_utf8_lossy(&own.stderr);
        assert!(!own.status.success() && said.contains("not valid for name"), "{mode}: {said}");
    }
}
