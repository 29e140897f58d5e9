//! The ways in which a controller leaves: a shutdown, an upgrade, or the death of its keeper.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::journal::Released;
use super::listeners::ADDRESS_FILE;
use super::requests::await_all;
use super::{Controller, Daemon, survivors};
use crate::keeper::protocol::{Finale, Request};
use crate::logs::outlet::{STDERR, STDOUT};
use crate::store::Written;

const LOG_PATIENCE: Duration = Duration::from_secs(5);
const CLIENT_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    Exit(i32),
    Upgrade,
    KeeperLost,
}

impl Daemon {
    /// Returns the controller's own exit status.
    pub(super) async fn depart(&self, departure: Departure, written: &mut UnboundedReceiver<Written>) -> i32 {
        self.with(|controller| {
            controller.control_task.take().inspect(|task| task.abort());
            controller.store_board();
            controller.feed.close();
            controller.narrator.sum_up();
            if departure == Departure::KeeperLost {
                controller.end_orphaned_runs();
            }
        });
        self.store_the_rest(written).await;
        let _ = timeout(CLIENT_PATIENCE, self.answering.closed()).await;
        await_all(self.with(|controller| controller.logs.finish()), LOG_PATIENCE).await;
        STDOUT.drain();
        self.with(Controller::count_drops);
        self.store_the_rest(written).await;

        self.with(|controller| {
            let is_stalled = controller.journal.is_stalled(controller.clock.now().time);
            if let Some(store) = controller.store.take().filter(|_| !is_stalled) {
                store.close();
            }
            match departure {
                Departure::Exit(status) => {
                    for file in [crate::control::SOCKET, ADDRESS_FILE] {
                        controller.setup.state_dir.iter().for_each(|dir| drop(std::fs::remove_file(dir.join(file))));
                    }
                    controller.say_last(Finale::Exit(status));
                }
                Departure::Upgrade => controller.say_last(Finale::Upgrade),
                // Its files may be a new daemon's by now.
                Departure::KeeperLost => controller.setup.footprint.remove(),
            }
        });
        STDERR.drain();
        i32::from(departure == Departure::KeeperLost)
    }

    /// Actions that are still held are dropped: they are stored, and whoever comes next takes them up.
    async fn store_the_rest(&self, written: &mut UnboundedReceiver<Written>) {
        let (stored, mut wait) = oneshot::channel();
        self.with(|controller| controller.journal.notify(stored, controller.clock.now().time));
        loop {
            self.with(|controller| {
                let now = controller.clock.now();
                controller.commit(now);
                for released in controller.journal.take_released(now.time) {
                    if !matches!(released, Released::Act(_)) {
                        controller.release(released);
                    }
                }
            });
            if wait.try_recv().is_ok() {
                return;
            }
            if let Ok(Some(result)) = timeout(Duration::from_secs(1), written.recv()).await {
                self.with(|controller| controller.written(result));
            }
        }
    }
}

impl Controller {
    /// Their records stay as they are, so that the next daemon finds them lost, as it would after a power cut.
    fn end_orphaned_runs(&mut self) {
        tracing::error!("The keeper has died; ending its workloads");
        let records = self.core.processes().map(|process| &process.record);
        if let Err(error) = survivors::end(&self.tenure(), &self.facts.identity, records) {
            tracing::error!("{error}");
        }
        self.journal.write_by(self.clock.now().time);
    }

    fn say_last(&mut self, finale: Finale) {
        self.ask(&Request::Finally(finale));
        while self.keeper.flush().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
            let _ = poll(&mut [PollFd::new(&self.keeper, PollFlags::OUT)], None);
        }
    }
}
