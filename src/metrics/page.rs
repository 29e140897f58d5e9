//! The body of a response, which many connections share and which can be taken from those that are too slow.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, SizeHint};

/// A connection has a copy of at most this many bytes, so that it keeps no withdrawn page alive.
const CHUNK: usize = 32 << 10;

#[derive(Clone)]
pub struct Page {
    text: Rc<RefCell<String>>,
    length: usize,
    sent: usize,
}

/// A handle follows a page without keeping it.
pub struct PageHandle(Weak<RefCell<String>>);

#[derive(Debug, thiserror::Error)]
#[error("the client reads too slowly")]
pub struct Withdrawn;

impl From<String> for Page {
    fn from(text: String) -> Self {
        Self { length: text.len(), text: Rc::new(RefCell::new(text)), sent: 0 }
    }
}

impl Page {
    pub fn handle(&self) -> PageHandle {
        PageHandle(Rc::downgrade(&self.text))
    }
}

impl PageHandle {
    pub fn is_being_read(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Frees the text. Responses that have not finished end in an error.
    pub fn withdraw(self) {
        if let Some(text) = self.0.upgrade() {
            text.take();
        }
    }
}

impl Body for Page {
    type Data = Bytes;
    type Error = Withdrawn;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Withdrawn>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let next = self.sent..self.length.min(self.sent + CHUNK);
        self.sent = next.end;
        let chunk = self.text.borrow().as_bytes().get(next).map(Bytes::copy_from_slice);
        Poll::Ready(Some(chunk.map(Frame::data).ok_or(Withdrawn)))
    }

    fn is_end_stream(&self) -> bool {
        self.sent == self.length
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.length - self.sent) as u64)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn a_page_is_sent_whole_unless_it_is_withdrawn() {
        let page = Page::from("é".repeat(CHUNK + 1));
        assert_eq!(page.clone().collect().await.unwrap().to_bytes(), "é".repeat(CHUNK + 1));
        page.handle().withdraw();
        assert!(page.collect().await.is_err());
    }
}
