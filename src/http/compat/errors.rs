//! Errors with the statuses that salt-api gives.

use std::collections::BTreeMap;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use crate::http::problem::{self, ADDRESS_REFUSED, Problem};

/// Changes an error's status to the one that salt-api would give, since its clients look only at the status.
pub async fn restate_problem(response: Response) -> Response {
    let Some(Problem { code, detail, .. }) = response.extensions().get::<Problem>() else { return response };
    let status = match response.status() {
        // A refused address and a rule's denial stay 403: at a 401 a client would log in again, in vain.
        StatusCode::FORBIDDEN if ![ADDRESS_REFUSED, problem::DENIED_BY_RULE].contains(code) => StatusCode::UNAUTHORIZED,
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        StatusCode::UNSUPPORTED_MEDIA_TYPE => StatusCode::NOT_ACCEPTABLE,
        _ => return response,
    };
    Problem::new(status, code, detail).into_response()
}

/// For the reference: the errors that any of these routes may give.
pub struct Errors;

impl utoipa::IntoResponses for Errors {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let not_acceptable = ResponseBuilder::new()
            .description("The body's type or the `Accept` header is none that salt-api takes.")
            .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))));
        let common = ["400", "401", "403", "404", "429"].map(|status| (status, openapi::Response::new("")));
        let all = common.into_iter().chain([("406", not_acceptable.build())]);
        all.map(|(status, response)| (status.to_owned(), response.into())).collect()
    }
}
