//! Telling the core of output that the log threads have dropped.

use std::sync::Arc;
use std::time::Duration;

use super::sender::EventSender;
use crate::logs::Drops;
use crate::policy::Event;

/// Each report is a change to store, so they come no more often than this.
const INTERVAL: Duration = Duration::from_millis(100);

pub async fn report_forever(drops: Arc<Drops>, events: EventSender) {
    loop {
        drops.added.notified().await;
        report(&drops, &events);
        tokio::time::sleep(INTERVAL).await;
    }
}

pub fn report(drops: &Drops, events: &EventSender) {
    for (name, bytes) in drops.take() {
        events.send(Event::OutputDropped { name, bytes });
    }
}
