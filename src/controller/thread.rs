//! Work that may block, kept off the controller's thread.

use tokio::sync::oneshot;

/// Each job has a thread of its own, so that jobs which hang use up no pool. If the machine has no thread to give,
/// the job is done here: late is better than never.
pub async fn off_thread<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(job: F) -> T {
    let (give, take) = std::sync::mpsc::channel::<F>();
    let (reply, answer) = oneshot::channel();
    if std::thread::Builder::new().spawn(move || take.recv().map(|job| drop(reply.send(job())))).is_err() {
        return job();
    }
    let _ = give.send(job);
    answer.await.expect("the job's thread answers unless it has panicked")
}
