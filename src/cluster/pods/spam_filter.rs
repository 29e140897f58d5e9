//! Whether a `Killing` Event would have got through the kubelet's spam filter.
//!
//! The filter is a token bucket for each pod, and drops an Event that finds it empty (client-go's
//! `tools/record/events_cache.go`). Each type of Event has a bucket of its own and `Killing` is Normal, so a
//! Warning says nothing here.

use super::events::{KubeletEvent, Reason};

const BURST: u32 = 25;
const REFILL_SECONDS: i64 = 300;
/// A run makes `Pulled`, `Created`, `Started` and perhaps `Killing`.
const EVENTS_OF_A_RUN: u32 = 4;

/// A run that has ended. Times are in whole seconds, as the API has them.
pub struct Run<'a> {
    pub container: &'a str,
    pub instance: u32,
    pub start: i64,
    /// If the kubelet killed the run, that was no sooner than this.
    pub earliest_kill: i64,
    pub finish: i64,
}

/// One Event that gets through shows nothing by itself: it may have had the last token, or the only new one.
pub fn would_pass_killing(run: &Run, events: &[KubeletEvent]) -> bool {
    let events = &Vec::from_iter(events.iter().filter(|event| event.is_normal).cloned());
    let is_its_start = |event: &KubeletEvent| {
        event.reason == Reason::Started && event.container == run.container && event.last.as_second() >= run.start
    };
    (events.iter().any(is_its_start) && (has_burst_left(run, events) || has_refilled(run, events)))
        || passed_more_than_refill(run, events)
}

/// The pod has not made enough Events to empty a full bucket.
fn has_burst_left(run: &Run, events: &[KubeletEvent]) -> bool {
    let counted = events.iter().fold(0, |sum: u32, event| sum.saturating_add(event.count));
    // The Events of earlier runs may have expired since.
    let expected = run.instance.saturating_add(1).saturating_mul(EVENTS_OF_A_RUN);
    counted.max(expected) < BURST
}

/// Nothing spent a token for as long as it takes to gain one.
fn has_refilled(run: &Run, events: &[KubeletEvent]) -> bool {
    let since = run.earliest_kill - REFILL_SECONDS;
    run.start < since
        && events.iter().all(|event| event.last.as_second() < since || event.first.as_second() > run.finish)
}

/// More Events got through after the exit than a bucket that was empty at the kill could have gained tokens for.
fn passed_more_than_refill(run: &Run, events: &[KubeletEvent]) -> bool {
    let is_after_exit = |event: &&KubeletEvent| {
        let last = event.last.as_second();
        // The next run often begins within the second in which this one ended.
        let is_of_next_run = last == run.finish && event.container == run.container && run.finish > run.start + 1;
        last > run.finish || is_of_next_run
    };
    let mut times: Vec<i64> = events.iter().filter(is_after_exit).map(|event| event.last.as_second()).collect();
    times.sort_unstable();
    times.into_iter().zip(0..).any(|(time, before_it)| time - run.earliest_kill < before_it * REFILL_SECONDS)
}
