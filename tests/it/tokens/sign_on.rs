//! Single sign-on at a real provider, in a real browser.

use serde_json::json;

use super::oidc::Provider;
use crate::{access::accounts::code, administration::story, console::run_in_node_with, harness::free_port};

#[tokio::test]
async fn an_admin_signs_on_and_manages_a_key_with_no_shell_on_the_host() {
    let mut provider = Provider::new();
    let address = format!("127.0.0.1:{}", free_port());
    provider.redirect = format!("http://{address}/ui/sso");
    provider.start(&["RS256:one"]).await;
    let gateway = provider.gateway().listen(Some(&address)).flag("--oidc-client-id", "saltgate").start().await;
    run_in_node_with(&gateway, &["sign-on.test.js"], gateway.scratch(), &[("ISSUER", &provider.issuer())]);
    let told = story(&gateway.admin().await, "user=oidc:boss").await;
    let expected = ["login -", "add key ci", "rotate key ci", "remove key ci"];
    assert_eq!(told[..4], expected.map(|what| format!("boss {what}")));

    let stranger = gateway.client();
    let begun = stranger.post("/v1/sso/begin", json!({"redirect_uri": provider.redirect})).await.expect(200);
    let url: url::Url = begun["url"].as_str().unwrap().parse().unwrap();
    let sent = |name: &str| url.query_pairs().find(|(own, _)| own == name).unwrap().1.into_owned();
    assert!(sent("code_challenge_method") == "S256" && sent("nonce").len() > 20);
    for (ticket, state) in
        [(&begun["ticket"], "another".into()), (&begun["ticket"], sent("state")), (&json!("forged"), sent("state"))]
    {
        let finish =
            stranger.post("/v1/sso/finish", json!({"ticket": ticket, "code": "guessed", "state": state})).await;
        assert_eq!(code(finish, 401), "sign_on_failed");
    }
}
