//! Sends JSON while it is being written. Every measurement of a large run is hundreds of megabytes
//! in the API's form, which the server cannot hold.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 << 10;
/// The writer waits while the client is this many chunks behind.
const MAX_CHUNKS_AHEAD: usize = 4;

/// Takes the response's bytes. It fails once the client has gone.
pub struct Sender(mpsc::Sender<Bytes>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn json(
    write: impl FnOnce(&mut BufWriter<Sender>) -> serde_json::Result<()> + Send + 'static,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(MAX_CHUNKS_AHEAD);
    tokio::task::spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, Sender(sender));
        let written = write(&mut writer).map_err(io::Error::from);
        if let Err(error) = written.and_then(|()| writer.flush()) {
            tracing::debug!("the answer was not sent whole: {error}");
        }
    });

    let chunks = futures_util::stream::poll_fn(move |context| {
        let next = receiver.poll_recv(context);
        next.map(|chunk| chunk.map(Ok::<_, Infallible>))
    });
    let content_type = [(header::CONTENT_TYPE, "application/json")];
    (content_type, Body::from_stream(chunks)).into_response()
}
