//! The master's own section for salt-api.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::{Config, credentials, local_admin, log_in, with};
use crate::harness::{Client, Gateway, Reply, free_port};

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

#[tokio::test]
async fn the_masters_section_gives_the_address_the_certificate_and_the_places() {
    let site = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &str| {
        std::fs::create_dir_all(site.path().join("static")).unwrap();
        std::fs::write(site.path().join(name), content).unwrap();
        site.path().join(name)
    };
    let [root_key, middle_key, key] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let root = CertifiedIssuer::self_signed(authority("root"), root_key).unwrap();
    let middle = CertifiedIssuer::signed_by(authority("middle"), middle_key, &root).unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &middle).unwrap();
    let port = free_port();
    file("static/main.js", "main()");
    let config = Config::new(json!({"netapi_enable_clients": ["local"], "rest_cherrypy": {
        "host": "127.0.0.1", "port": port.to_string(), "root_prefix": "/salt/", "max_request_body_size": 2000,
        "ssl_crt": file("cert.pem", &certificate.pem()), "ssl_key": file("key.pem", &key.serialize_pem()),
        "ssl_chain": file("chain.pem", &middle.pem()),
        "webhook_url": "/in", "webhook_disable_auth": true,
        "app": file("index.html", "<p>page"), "app_path": "/gui", "static": site.path().join("static"), "static_path": "/files",
    }}));
    let gateway = Gateway::builder().listen(None).flag("--salt-config", &config).start_unready().await;
    assert_eq!(gateway.url(), format!("https://127.0.0.1:{port}"));
    let client = Client::trusting(gateway.url(), [reqwest::Certificate::from_pem(root.pem().as_bytes()).unwrap()]);

    let login = client.post("/salt/login", credentials("admin")).await;
    assert!(login.header("set-cookie").unwrap().ends_with("; Secure"));
    let admin = client.with_token(login.header("x-auth-token").unwrap());
    let ping = json!({"client": "local", "tgt": "db1", "fun": "test.ping"});
    assert_eq!(admin.post("/salt", ping.clone()).await.expect(200), json!({"return": [{"db1": true}]}));
    assert_eq!(
        admin.post("/salt/", with(ping.clone(), json!({"client": "local_async"}))).await.expect(400)["code"],
        "client_disabled"
    );
    admin.post("/salt/", with(ping, json!({"arg": "x".repeat(2000)}))).await.expect(413);
    admin.get("/v1/me").await.expect(200);
    client.post("/salt/in/ci", json!({})).await.expect(200);
    let is_record = |line: &str| ["audit", "salt/netapi/hook/ci", "127.0.0.1"].iter().all(|part| line.contains(part));
    crate::harness::eventually("the audit record", || async { gateway.logs().lines().any(is_record) }).await;
    for moved in
        ["/login", "/salt/v1/me", "/salt/hook/ci", "/saltlogin", "/salt/static/main.js", "/salt/files/..%2fkey.pem"]
    {
        admin.get(moved).await.expect(404);
    }
    assert_eq!(client.get("/salt/files/main.js").await.text, "main()");
    assert_eq!(client.get("/salt/gui/any/where").await.text, "<p>page");
    assert_eq!(Reply::to(client.request("GET", "/salt/").header("accept", "text/html")).await.text, "<p>page");
}

#[tokio::test]
async fn api_acl_and_authorized_ips_hold_on_every_way_in() {
    let config = Config::new(json!({"rest_cherrypy": {
        "authorized_ips": ["127.0.0.1", "192.0.2.1"],
        "api_acl": {"users": {"admin": ["192.0.2.1"], "webops": ["*"]}},
    }}));
    let gateway =
        Gateway::builder().flag("--salt-config", &config).flag("--trusted-proxies", "127.0.0.1").start().await;
    let client = gateway.client();
    let login_from = |address| {
        Reply::to(client.request("POST", "/login").header("x-forwarded-for", address).json(&credentials("admin")))
    };
    let call = with(credentials("admin"), json!({"client": "local", "tgt": "db1", "fun": "test.ping", "mid": "x"}));
    for path in ["/login", "/token", "/run", "/keys"] {
        client.post(path, call.clone()).await.expect(401);
    }
    client.post("/v1/login", credentials("admin")).await.expect(401);
    login_from("192.0.2.2").await.expect(403);
    let carried_away = client.with_token(login_from("192.0.2.1").await.header("x-auth-token").unwrap());
    carried_away.get("/v1/me").await.expect(403);
    carried_away.get("/jobs").await.expect(401);
    for admitted in [credentials("webops"), local_admin()] {
        log_in(&gateway, admitted).await.get("/stats").await.expect(200);
    }
}

#[tokio::test]
async fn a_master_that_enables_no_client_runs_none_on_salt_apis_routes() {
    let config = Config::new(json!({}));
    let path = config.0.path().join("master");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("netapi_enable_clients", "unset")).unwrap();
    let gateway = Gateway::builder().flag("--salt-config", &config).start().await;
    let admin = log_in(&gateway, credentials("admin")).await;
    assert_eq!(admin.get("/minions/db1").await.expect(400)["code"], "client_disabled");
    admin.post("/v1/local", json!({"tgt": "db1", "fun": "test.ping"})).await.expect(200);
}
