//! Counting what a run uses, and deciding when it has been above `max_memory` for long enough.

use std::time::Duration;

use bytesize::ByteSize;

use super::machine::{Context, Process};
use super::verdict::exponential;
use crate::policy::model::{AboveMemory, Counter, Reason, Time, Usage};
use crate::spec::duration::show;

/// Memory that comes down again within this time is a spike.
const LONGEST_SPIKE: Duration = Duration::from_secs(8);
/// A run that goes above `max_memory` younger than this shows that the restart before it has not helped.
const EARLY: Duration = Duration::from_secs(60);
/// Such runs are left alone up to an age that begins at the first of these, and doubles up to the second.
const FIRST_PACE: Duration = Duration::from_secs(20);
const SLOWEST_PACE: Duration = Duration::from_secs(600);

impl Process {
    /// What a reading of the live run adds to the counters. A reading may be repeated, or be lower than the last.
    pub fn uncounted(&self, usage: Usage) -> Usage {
        self.run().map_or_else(Usage::default, |run| usage.beyond(run.counted))
    }

    pub(super) fn count_usage(&mut self, usage: Usage) {
        let Usage { cpu_micros, throttled_micros, oom_kills } = self.uncounted(usage);
        let Some(run) = self.run_mut() else { return };
        run.counted.cpu_micros += cpu_micros;
        run.counted.throttled_micros += throttled_micros;
        run.counted.oom_kills += oom_kills;
        let amounts = [
            (Counter::CpuMicros, cpu_micros),
            (Counter::ThrottledMicros, throttled_micros),
            (Counter::OomKills, oom_kills),
        ];
        for (counter, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
            self.record.counters.add(counter, amount);
        }
    }

    /// The `max_memory` that the live run is to be held to now.
    pub fn watched_memory(&self) -> Option<u64> {
        self.spec.max_memory.filter(|_| self.goes_on())
    }

    /// Notes a reading. Returns whether it is to change the record.
    pub(super) fn record_memory(&mut self, bytes: u64, now: Time) -> bool {
        self.check_history.memory = Some(bytes);
        let stage = |above: Option<AboveMemory>| above.map(|above| above.is_due);
        let is_open = self.watched_memory().is_some()
            && self.pending_restart().is_none_or(|pending| pending.reason == Reason::MemoryReached);
        is_open && stage(self.judge_memory(bytes, now)) != stage(self.above_memory())
    }

    pub(super) fn apply_memory(&mut self, bytes: u64, context: &mut Context<'_>) {
        let above = self.judge_memory(bytes, context.now.time);
        if let Some(run) = self.run_mut() {
            run.above_memory = above;
        }
        // A replica that is not back yet keeps its turn, or each in turn would be stopped before any is ready.
        let has_turn = self.record.renews_run.is_some_and(|old_run| old_run < self.record.runs);
        if has_turn && above.is_some_and(|above| above.is_due) {
            self.renew(context);
        }
    }

    /// Drops what no longer holds now that the run uses less, or a reload has raised `max_memory`.
    pub(super) fn update_memory(&mut self) {
        let limit = self.spec.max_memory;
        let Some(run) = self.run_mut() else { return };
        run.above_memory.take_if(|above| limit.is_none_or(|limit| above.bytes <= limit));
        if run.above_memory.is_none() {
            self.record.pending_restart.take_if(|pending| pending.reason == Reason::MemoryReached);
        }
    }

    /// A run that has got through its first minute below `max_memory` ends the pacing, however it ends.
    pub(super) fn end_memory_pace(&mut self, length: Duration) {
        let Some(run) = self.run() else { return };
        if run.above_memory.map_or(length, |above| above.since.since(run.started)) >= EARLY {
            self.record.tally.early_memory_restarts = 0;
        }
    }

    fn judge_memory(&self, bytes: u64, now: Time) -> Option<AboveMemory> {
        self.spec.max_memory.filter(|limit| bytes > *limit)?;
        let since = self.above_memory().map_or(now, |above| above.since);
        Some(AboveMemory { since, bytes, is_due: self.memory_restart_at(since)? <= now })
    }

    fn above_memory(&self) -> Option<AboveMemory> {
        self.run()?.above_memory
    }

    /// When a run that stays above `max_memory` from that time on is to be restarted.
    fn memory_restart_at(&self, since: Time) -> Option<Time> {
        let started = self.run()?.started;
        let earlier = self.record.tally.early_memory_restarts.checked_sub(1).filter(|_| since.since(started) < EARLY);
        let age = earlier.map_or(Duration::ZERO, |steps| exponential(FIRST_PACE, 2.0, steps, SLOWEST_PACE));
        Some((since + LONGEST_SPIKE).max(started + age))
    }

    /// Counts the stop that has just begun towards the pace, and gives it its message.
    pub(super) fn note_memory_stop(&mut self) {
        let Some((above, message)) = self.above_memory().zip(self.describe_excess()) else { return };
        let Some(run) = self.run_mut() else { return };
        let Some(ending) = run.ending.as_deref_mut().filter(|ending| ending.reason == Reason::MemoryReached) else {
            return;
        };
        ending.message = Some(format!("it used {message}"));
        if above.since.since(run.started) < EARLY {
            let count = &mut self.record.tally.early_memory_restarts;
            *count = count.saturating_add(1);
        }
    }

    fn describe_excess(&self) -> Option<String> {
        let (above, limit) = self.above_memory().zip(self.spec.max_memory)?;
        let bytes = self.check_history.memory.filter(|bytes| *bytes > limit).unwrap_or(above.bytes);
        Some(format!("{}, above max_memory = {}", ByteSize(bytes), ByteSize(limit)))
    }

    /// What `explain` says of `max_memory`. `awaited` is the replica that has to be back first.
    pub(crate) fn memory_note(&self, awaited: Option<&str>, now: Time) -> Option<String> {
        let above = self.above_memory().filter(|_| self.goes_on())?;
        let due = self.memory_restart_at(above.since)?;
        let next = match awaited {
            Some(other) => format!("It is restarted when {other} is back."),
            None if above.is_due => "It is restarted once the next run can start.".to_owned(),
            None if due > above.since + LONGEST_SPIKE => format!(
                "The last restart did not help, so the next is paced, and comes in {}. Raise max_memory if it needs this much.",
                show(due.since(now))
            ),
            None => format!("It is restarted in {} if it stays there.", show(due.since(now))),
        };
        Some(format!("This run uses {}. {next}", self.describe_excess()?))
    }
}
