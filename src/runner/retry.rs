//! Repeats calls to a server that is away or failing.

use std::time::Duration;

use crate::error::ErrorKind;
use crate::protocol::JobApiError;

/// A job ends after this many errors in a row that will not pass by themselves. It allows a few,
/// because some proxies answer with status 500 while the server behind them restarts.
const MAX_PERMANENT_ERRORS: u32 = 10;

/// Repeats a call until the server answers, however long it is away or failing.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T, JobApiError>>>(
    call: impl Fn() -> F,
) -> Result<T, JobApiError> {
    retry(call, u32::MAX).await
}

/// Repeats a call for as long as the server is away, but not while it keeps failing in itself.
pub async fn retry_unless_permanent<T, F: Future<Output = Result<T, JobApiError>>>(
    call: impl Fn() -> F,
) -> Result<T, JobApiError> {
    retry(call, MAX_PERMANENT_ERRORS).await
}

async fn retry<T, F: Future<Output = Result<T, JobApiError>>>(
    call: impl Fn() -> F,
    max_permanent_errors: u32,
) -> Result<T, JobApiError> {
    let mut failures = 0_u32;
    let mut permanent_errors = 0;
    loop {
        let error = match call().await {
            Err(JobApiError::Unavailable(error)) => error,
            answer => return answer,
        };

        permanent_errors = match error.kind() {
            ErrorKind::Permanent(_) => permanent_errors + 1,
            ErrorKind::Transient(_) => 0,
        };
        if permanent_errors == max_permanent_errors {
            return Err(JobApiError::Refused(format!(
                "the server keeps failing: {error}"
            )));
        }

        failures += 1;
        if failures.is_power_of_two() {
            tracing::warn!("waiting for the server: {error:#}");
        }
        tokio::time::sleep(Duration::from_millis(250) * failures.min(4)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::anyhow;

    use super::*;
    use crate::error::{Error, Transient};

    #[tokio::test]
    async fn only_permanent_errors_in_a_row_end_the_retries() {
        let calls = Cell::new(0);
        let call = || async {
            calls.set(calls.get() + 1);
            let error = match calls.get() {
                2 => Error::transient(Transient::PeerDown, anyhow!("away")),
                _ => Error::internal(anyhow!("broken")),
            };
            Err::<(), _>(error.into())
        };

        assert!(matches!(retry(call, 2).await, Err(JobApiError::Refused(_))));
        assert_eq!(calls.get(), 4);
    }
}
