//! Work that may block, kept off the controller's thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::sys::describe;

/// Jobs that may hang on the same thing, such as one mount. They take turns, so a hang costs one thread and no more.
#[derive(Clone)]
pub struct JobQueue {
    turn: Arc<Semaphore>,
    latest_began: Rc<Cell<Instant>>,
}

/// There is a queue for each key, so that what hangs for one key holds up no other.
#[derive(Default)]
pub struct JobQueues(RefCell<HashMap<String, JobQueue>>);

#[derive(Debug, thiserror::Error)]
pub enum NotDone {
    #[error("there has been no answer for {}s", .0.as_secs())]
    Hung(Duration),
    #[error("cannot start a thread: {}", describe(.0))]
    NoThread(io::Error),
}

impl Default for JobQueue {
    fn default() -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), latest_began: Rc::new(Cell::new(Instant::now())) }
    }
}

impl JobQueue {
    /// Gives up once this job, or one ahead of it, has taken `patience`. A long queue that moves is waited for.
    pub async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, NotDone> {
        let mut waiting = std::pin::pin!(self.turn.clone().acquire_owned());
        let turn = loop {
            let began = self.latest_began.get();
            match timeout_at(began + patience, &mut waiting).await {
                Ok(turn) => break turn,
                Err(_) if self.latest_began.get() == began => return Err(NotDone::Hung(patience)),
                Err(_) => {}
            }
        };
        self.latest_began.set(Instant::now());
        let (reply, answer) = oneshot::channel();
        let work = move || {
            let result = job();
            // The turn is given back first, so that whoever gets the answer finds the queue free.
            drop(turn);
            // Whoever asked may have given up.
            let _ = reply.send(result);
        };
        std::thread::Builder::new().spawn(work).map_err(NotDone::NoThread)?;
        timeout(patience, answer).await.ok().and_then(Result::ok).ok_or(NotDone::Hung(patience))
    }
}

impl JobQueues {
    pub fn of(&self, key: String) -> JobQueue {
        let mut queues = self.0.borrow_mut();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| Arc::strong_count(&queue.turn) > 1);
        }
        queues.entry(key).or_default().clone()
    }
}

/// Does work that is long and cannot hang. If the machine has no thread to give, the job is done here: late is
/// better than never.
pub async fn off_thread<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(job: F) -> T {
    let (give, take) = std::sync::mpsc::channel::<F>();
    let (reply, answer) = oneshot::channel();
    let work = move || {
        if let Ok(job) = take.recv() {
            // Whoever asked may have given up.
            let _ = reply.send(job());
        }
    };
    if std::thread::Builder::new().spawn(work).is_err() {
        return job();
    }
    let _ = give.send(job);
    answer.await.expect("the job's thread answers unless it has panicked")
}

/// Waits for other threads to answer, but no longer than `patience` for all of them.
pub async fn await_all(answers: Vec<oneshot::Receiver<()>>, patience: Duration) {
    let all = async {
        for answer in answers {
            let _ = answer.await;
        }
    };
    let _ = timeout(patience, all).await;
}
