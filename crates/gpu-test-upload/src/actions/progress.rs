//! Tells a slow transfer, which may continue, from one that has stalled.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::Notify;

const PIECE: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Notify>);

impl Progress {
    pub(super) fn report(&self) {
        self.0.notify_one();
    }

    /// Makes a request body that reports progress whenever the connection takes a piece of it.
    pub(super) fn body(&self, rest: Bytes) -> reqwest::Body {
        reqwest::Body::wrap(Pieces { rest, progress: self.clone() })
    }

    /// Awaits `work`. Returns `None` if `limit` passes without any progress.
    pub(super) async fn watch<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                moved = tokio::time::timeout(limit, self.0.notified()) => moved.ok()?,
            }
        }
    }
}

struct Pieces {
    rest: Bytes,
    progress: Progress,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.progress.report();
        let count = self.rest.len().min(PIECE);
        if count == 0 {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(count)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}
