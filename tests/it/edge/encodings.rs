//! How the bytes of a body become text.

use crate::harness::{Gateway, Reply};

#[tokio::test]
async fn a_body_is_read_by_its_mark_or_its_charset_and_is_refused_where_neither_fits() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let call = r#"{"client": "local", "tgt": "*", "fun": "test.echo", "arg": ["café"]}"#;
    let native = call.replace(r#""client": "local", "#, "");
    let latin1 = |text: &str| Vec::from_iter(text.chars().map(|c| c as u8));
    let utf16 = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes));
    let send = async |path: &str, charset: &str, body: Vec<u8>| {
        let media = format!("application/json{charset}");
        Reply::to(admin.request("POST", path).header("content-type", media).body(body)).await
    };

    for (path, text, returned, unsupported) in
        [("/v1/local", native.as_str(), "/results/minion1/return", 415), ("/", call, "/return/0/minion1", 406)]
    {
        for body in [latin1(text), utf16(text)] {
            let reply = send(path, "; charset=ISO-8859-1", body).await.expect(200);
            assert_eq!(reply.pointer(returned).unwrap(), "café", "{path}");
        }
        let unlabelled = send(path, "", latin1(text)).await.expect(400);
        assert!(unlabelled["detail"].as_str().unwrap().contains("not valid UTF-8"), "{unlabelled}");
        let unknown = send(path, "; charset=ebcdic", text.into()).await.expect(unsupported);
        assert!(unknown["detail"].as_str().unwrap().contains("ebcdic"), "{unknown}");
    }
}
