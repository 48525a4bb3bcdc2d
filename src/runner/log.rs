//! Buffers a job's output up to the limit, and sends it to the server in chunks that carry their
//! offset.

use parking_lot::Mutex;

use crate::model::text;
use crate::protocol::{Claim, JobApi, JobApiError, MAX_LOG_BYTES};

/// This prefix starts the lines that the runner itself writes.
pub const NOTE: &str = "==> ";
const MAX_CHUNK_BYTES: usize = 256 << 10;

pub struct Log {
    secrets: Vec<String>,
    /// The whole log so far. Whatever is written past the limit is dropped.
    text: Mutex<String>,
    /// How many bytes the server has received. The lock is held while sending, so that chunks go in
    /// order.
    sent: tokio::sync::Mutex<usize>,
}

impl Log {
    pub fn new(secrets: Vec<String>) -> Self {
        Self {
            secrets,
            text: Mutex::default(),
            sent: tokio::sync::Mutex::default(),
        }
    }

    pub fn note(&self, words: &str) {
        self.write(&format!("{NOTE}{}\n", text::one_line(words)));
    }

    /// Appends text with its secrets masked, and returns the masked text. The caller must pass
    /// whole lines, so that no secret is split.
    pub fn write(&self, lines: &str) -> String {
        let lines = self.secrets.iter().fold(lines.to_owned(), |lines, secret| {
            lines.replace(secret, "***")
        });

        let mut text = self.text.lock();
        if let Some(room) = (MAX_LOG_BYTES as usize).checked_sub(text.len()) {
            text.push_str(&lines[..lines.floor_char_boundary(room)]);
            if lines.len() > room {
                text.push_str(&format!(
                    "\n{NOTE}the log has reached its limit of {} MiB, and ends here\n",
                    MAX_LOG_BYTES >> 20
                ));
            }
        }

        lines
    }

    pub async fn flush(&self, api: &dyn JobApi, claim: &Claim) -> Result<(), JobApiError> {
        let mut sent = self.sent.lock().await;
        loop {
            let chunk = {
                let text = self.text.lock();
                text[*sent..text.floor_char_boundary(*sent + MAX_CHUNK_BYTES)].to_owned()
            };
            if chunk.is_empty() {
                return Ok(());
            }
            api.log(claim, *sent as u64, &chunk).await?;
            *sent += chunk.len();
        }
    }
}
