//! Reads the options in an address, and explains one that cannot be used.

use std::error::Error as _;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::error::HttpError;
use crate::model::text;

const MAX_REASON_CHARS: usize = 200;

pub struct Options<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Options<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, HttpError> {
        let rejection = match Query::try_from_uri(&parts.uri) {
            Ok(Query(options)) => return Ok(Self(options)),
            Err(rejection) => rejection,
        };

        let reason = rejection.source().map(ToString::to_string);
        let reason = text::shorten(reason.as_deref().unwrap_or_default(), MAX_REASON_CHARS);
        let message = format!("An option in this address cannot be used ({reason}).");
        Err(HttpError::user(StatusCode::BAD_REQUEST, message))
    }
}
