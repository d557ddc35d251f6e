//! The part of a request's body that no handler has read, as after a 401.
//!
//! hyper closes a connection whose body was not read to its end, without saying so in the reply. The client's next
//! request on it, such as a new login, would be lost.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::header,
};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use parking_lot::Mutex;

/// Past either of these, a new connection is cheaper than reading on.
const MAX_SKIPPED_BYTES: usize = 1 << 20;
const SKIP_TIMEOUT: Duration = Duration::from_secs(1);

/// `None` once the body has ended.
type Rest = Arc<Mutex<Option<Body>>>;

pub struct UnreadBody {
    rest: Rest,
    /// The client sent `Expect: 100-continue`, so reading would ask it for the body.
    expects_continue: bool,
}

impl UnreadBody {
    /// `None` for a request without a body.
    pub fn of(request: &mut Request) -> Option<Self> {
        if request.body().is_end_stream() {
            return None;
        }
        let rest = Arc::new(Mutex::new(Some(std::mem::take(request.body_mut()))));
        *request.body_mut() = Body::new(SharedBody(rest.clone()));
        Some(Self { rest, expects_continue: request.headers().contains_key(header::EXPECT) })
    }

    /// Reads and discards the rest. Returns whether the connection can take another request.
    pub async fn skip(self) -> bool {
        let Some(rest) = self.rest.lock().take() else { return true };
        if self.expects_continue || rest.size_hint().lower() > MAX_SKIPPED_BYTES as u64 {
            return false;
        }
        let mut rest = Limited::new(rest, MAX_SKIPPED_BYTES);
        let to_its_end = async {
            while let Some(frame) = rest.frame().await {
                if frame.is_err() {
                    return false;
                }
            }
            true
        };
        tokio::time::timeout(SKIP_TIMEOUT, to_its_end).await.unwrap_or(false)
    }
}

/// The body as a handler gets it: dropping this leaves the rest in place.
struct SharedBody(Rest);

impl HttpBody for SharedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let mut rest = self.0.lock();
        let Some(body) = rest.as_mut() else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        rest.take_if(|_| frame.is_none());
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}
