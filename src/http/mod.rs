//! The routes. A handler extracts, calls one method, and shapes the reply: there is no job logic here.

mod body;
mod compat;
mod edge;
mod extract;
mod gate;
mod open_streams;
mod openapi;
mod operations;
mod problem;
mod readiness;
mod reference;
mod router;
mod server;
mod shedder;
mod sse;
mod state;
mod streamed;
mod tls;
mod ui;
mod unread_body;
mod v1;

#[cfg(any(fuzzing, test))]
pub use self::{
    body::{Format, Text},
    compat::{body as compat_body, lowstate},
};
pub use self::{
    compat::settings::SaltApi,
    router::{openapi_yaml, router},
    server::Server,
    state::{Options, Services, Shutdown},
    tls::{Tls, TlsFiles},
};

/// Decodes a body as the routes do.
#[cfg(any(fuzzing, test))]
pub fn decode_body(bytes: Vec<u8>, charset: Option<&str>) -> Result<String, crate::api::text::TextError> {
    crate::api::text::decode(&bytes, charset)
}
