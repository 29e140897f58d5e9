//! The body of a response, which many connections share and which can be taken from those that are too slow.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, SizeHint};

use super::text::{Position, Text};

/// A connection has only a chunk of its own, so it keeps no withdrawn page alive.
#[derive(Clone)]
pub struct Page {
    text: Rc<RefCell<Option<Text>>>,
    position: Position,
    unsent: usize,
}

/// A handle follows a page without keeping it.
pub struct PageHandle(Weak<RefCell<Option<Text>>>);

#[derive(Debug, thiserror::Error)]
#[error("the client reads too slowly")]
pub struct Withdrawn;

impl From<Text> for Page {
    fn from(text: Text) -> Self {
        Self { unsent: text.length, text: Rc::new(RefCell::new(Some(text))), position: Position::default() }
    }
}

impl From<String> for Page {
    fn from(text: String) -> Self {
        Text::new(Vec::new(), text).into()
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

    fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Withdrawn>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let Page { text, position, unsent } = self.get_mut();
        let chunk = text.borrow().as_ref().and_then(|text| text.next_chunk(position));
        *unsent -= chunk.as_ref().map_or(0, Vec::len);
        Poll::Ready(Some(chunk.map(|chunk| Frame::data(chunk.into())).ok_or(Withdrawn)))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent as u64)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn a_page_is_sent_whole_unless_it_is_withdrawn() {
        let page = Page::from("é".repeat(100_001));
        assert_eq!(page.clone().collect().await.unwrap().to_bytes(), "é".repeat(100_001));
        page.handle().withdraw();
        assert!(page.collect().await.is_err());
    }
}
