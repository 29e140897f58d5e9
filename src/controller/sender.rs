//! How a part's tasks reach the core and the daemon's log.

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::policy::Event;
use crate::spec::Name;

#[derive(Clone)]
pub struct EventSender(UnboundedSender<Message>);

#[derive(Debug)]
pub enum Message {
    Event(Event),
    /// A warning about a process is logged, unless the same one has been lately.
    Warning(Name, String),
    /// The sender is answered once all that came before it is stored.
    AwaitCommit(oneshot::Sender<()>),
}

impl EventSender {
    pub fn new() -> (Self, UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, event: Event) {
        self.post(Message::Event(event));
    }

    pub fn warn(&self, name: &Name, warning: String) {
        self.post(Message::Warning(name.clone(), warning));
    }

    /// Waits until all that has happened so far is on disk, or has failed to get there.
    pub fn committed(&self) -> impl Future<Output = ()> + use<> {
        let (reply, committed) = oneshot::channel();
        self.post(Message::AwaitCommit(reply));
        async { committed.await.unwrap_or_default() }
    }

    fn post(&self, message: Message) {
        // The event loop outlives every task.
        let _ = self.0.send(message);
    }
}
