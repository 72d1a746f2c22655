//! Tells a slow transfer, which may continue, from one that has stalled.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, RequestBuilder};
use tokio::sync::Notify;

const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Notify>);

impl Progress {
    pub(super) fn report(&self) {
        self.0.notify_one();
    }

    /// Gives `request` a body that reports progress whenever the connection takes a piece of it.
    pub(super) fn with_body(&self, request: RequestBuilder, body: &Bytes) -> RequestBuilder {
        let progress = self.clone();
        let pieces: Vec<_> = body.chunks(PIECE_BYTES).map(|piece| body.slice_ref(piece)).collect();
        let pieces = stream::iter(pieces).inspect(move |_| progress.report());
        let frames = StreamBody::new(pieces.map(Frame::data).map(Ok::<_, Infallible>));
        // Without a length the body would be sent in chunked encoding, which Azure refuses.
        request.header(CONTENT_LENGTH, body.len()).body(Body::wrap(frames))
    }

    /// Returns once `limit` has passed without any progress.
    pub(super) async fn stalled(&self, limit: Duration) {
        while tokio::time::timeout(limit, self.0.notified()).await.is_ok() {}
    }
}
