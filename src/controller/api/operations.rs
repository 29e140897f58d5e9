//! Waiting for a command's result on behalf of its client, and telling it each step of a rollout.

use std::pin::pin;
use std::rc::Rc;

use tokio::sync::broadcast::{self, error::RecvError};

use crate::control::server::Replies;
use crate::control::{Failure, Progress, Selection, Targets};
use crate::controller::calls::{Begun, Call, Caller};
use crate::controller::sender::EventSender;
use crate::policy::{Operation, OperationError, OperationId, RolloutId, RolloutStep};
use crate::spec::Name;

/// A client that falls further behind than this misses some steps.
const BACKLOG: usize = 1024;

/// The steps of all rollouts, as they are taken.
#[derive(Clone)]
pub struct Steps(broadcast::Sender<Rc<RolloutStep>>);

impl Default for Steps {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

impl Steps {
    pub fn publish(&self, step: RolloutStep) {
        // A rollout goes on whether or not anybody follows it.
        let _ = self.0.send(Rc::new(step));
    }
}

/// It is made before its operation begins, since the first steps are taken at once.
pub struct Follower<'a> {
    caller: &'a Caller,
    events: &'a EventSender,
    by: Option<Name>,
    steps: broadcast::Receiver<Rc<RolloutStep>>,
}

pub struct Outcome {
    pub selection: Selection,
    pub result: Result<(), OperationError>,
}

impl<'a> Follower<'a> {
    pub fn new(caller: &'a Caller, events: &'a EventSender, steps: &Steps, by: Option<Name>) -> Self {
        Self { caller, events, by, steps: steps.0.subscribe() }
    }

    /// Fails if the operation could not be begun, or its client has gone.
    pub async fn run(
        mut self,
        operation: Operation,
        targets: Targets,
        replies: &mut Replies,
    ) -> Result<Outcome, Failure> {
        let Begun { id, selection, rollout, result } =
            self.caller.call(|reply| Call::Begin { operation, targets, by: self.by.clone(), reply }).await?;
        let _abandon = AbandonOnDrop { caller: self.caller, id };
        if let Some(note) = selection.note() {
            replies.warn(note).await?;
        }
        let rollout = if let Operation::Follow(rollout) = operation { Some(rollout) } else { rollout };
        let result = match rollout {
            Some(rollout) => self.pass_on_steps(rollout, result, replies).await?,
            None => result.await,
        };
        let result = result.map_err(|_| Failure::new("the controller has ended before the command had a result"))?;
        Ok(Outcome { selection, result })
    }

    async fn pass_on_steps<T>(
        &mut self,
        rollout: RolloutId,
        result: impl Future<Output = T>,
        replies: &mut Replies,
    ) -> Result<T, Failure> {
        // The client may ask a later controller for this number, which must then know it.
        self.events.committed().await;
        replies.progress(Progress::Rollout(rollout)).await?;
        let mut result = pin!(result);
        loop {
            let text = tokio::select! {
                biased;
                step = self.steps.recv() => match step {
                    Ok(step) if step.id == rollout => step.text.clone(),
                    Err(RecvError::Lagged(missed)) => format!("({missed} steps came too fast to be shown)"),
                    Ok(_) => continue,
                    Err(RecvError::Closed) => return Ok(result.await),
                },
                result = &mut result => return Ok(result),
            };
            replies.progress(Progress::Step(text)).await?;
        }
    }
}

/// Abandoning an operation that is over does no harm.
struct AbandonOnDrop<'a> {
    caller: &'a Caller,
    id: OperationId,
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.caller.send(Call::Abandon(self.id));
    }
}
