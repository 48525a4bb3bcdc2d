//! How a request fails. An error of the caller's is explained to the caller. What the operator
//! needs to know goes to the log instead.

use std::any::Any;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::error::{Error, ErrorKind, Permanent, Transient};
use crate::query::compare::Refusal;

const INTERNAL: &str = "An internal error occurred. The server's log has the details.";

pub type Result<T, E = HttpError> = std::result::Result<T, E>;

pub enum HttpError {
    User(UserError),
    Service(Error),
}

/// An answer whose words are meant for the caller. It is not logged.
pub struct UserError {
    pub status: StatusCode,
    message: String,
}

/// An answer carries its words in this extension, so that they can be set in a page.
#[derive(Clone)]
pub struct Explanation(pub String);

impl HttpError {
    pub fn user(status: StatusCode, message: impl Into<String>) -> Self {
        Self::User(UserError {
            status,
            message: message.into(),
        })
    }

    pub fn unauthorized() -> Self {
        Self::user(
            StatusCode::UNAUTHORIZED,
            "This needs the right bearer token.",
        )
    }

    pub fn not_found() -> Self {
        Self::user(
            StatusCode::NOT_FOUND,
            "Nothing is held here. The data of a closed pull request is deleted, and a private \
             repository needs the admin token or the link from a comment or mail.",
        )
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Self::Service(error)
    }
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Service(error) => Self::Service(error),
            _ => Self::user(status_of(&refusal), refusal.to_string()),
        }
    }
}

pub fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::NoBase | Refusal::Ambiguous(_) => StatusCode::BAD_REQUEST,
        Refusal::Unknown(_)
        | Refusal::Unmeasured(_)
        | Refusal::NoTrack(_)
        | Refusal::Nothing(_) => StatusCode::NOT_FOUND,
        Refusal::NoAnswer(_) => StatusCode::BAD_GATEWAY,
        Refusal::TooManyLookups => StatusCode::TOO_MANY_REQUESTS,
        Refusal::Service(error) => explain(error).0,
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let (status, message) = match self {
            Self::User(UserError { status, message }) => (status, message),
            Self::Service(error) => {
                let (status, message) = explain(&error);
                if status == StatusCode::BAD_GATEWAY {
                    tracing::warn!("a request failed: {error}");
                } else {
                    tracing::error!("a request failed: {error}");
                }
                (status, message)
            }
        };
        let text = format!("{message}\n");
        (status, Extension(Explanation(message)), text).into_response()
    }
}

/// Only routes that need a token call GitHub, so its words may be passed on.
fn explain(error: &Error) -> (StatusCode, String) {
    match error.kind() {
        ErrorKind::Transient(Transient::StoreDown) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "The store cannot be reached.".to_owned(),
        ),
        ErrorKind::Transient(Transient::Conflict | Transient::PeerDown) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "It did not work this time. Try again.".to_owned(),
        ),
        ErrorKind::Transient(
            Transient::GitHubDown | Transient::RateLimited(_) | Transient::Deferred(_),
        )
        | ErrorKind::Permanent(Permanent::Gone | Permanent::Refused) => {
            (StatusCode::BAD_GATEWAY, error.to_string())
        }
        ErrorKind::Permanent(Permanent::Internal) => {
            (StatusCode::INTERNAL_SERVER_ERROR, INTERNAL.to_owned())
        }
    }
}

/// Answers a request whose handler has panicked. The panic hook has printed its message and place.
pub fn answer_panic(_payload: Box<dyn Any + Send>) -> Response {
    HttpError::from(Error::internal(anyhow::anyhow!("its handler panicked"))).into_response()
}
