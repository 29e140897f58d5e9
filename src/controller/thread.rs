//! Work that may block, kept off the controller's thread.

use std::time::Duration;

use tokio::sync::oneshot;

/// Each job has a thread of its own, so that jobs which hang use up no pool. If the machine has no thread to give,
/// the job is done here: late is better than never.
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
    let _ = tokio::time::timeout(patience, all).await;
}
