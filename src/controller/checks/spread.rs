//! Keeping probes from all running at once, when they would make each other too slow to pass.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::spec::{ProbeKind, split_replica};

/// A few processes need no spreading, so the phases of each further one may lie this much further apart.
const SPREAD_PER_PROCESS: Duration = Duration::from_millis(20);
const TURNS_PER_CORE: usize = 8;
/// A command that takes longer is most likely waiting rather than working, and gives up its turn.
const LONGEST_TURN: Duration = Duration::from_millis(200);

/// How long after the beginning of each period this process's probe is due.
pub fn phase(name: &str, kind: ProbeKind, period: Duration, processes: usize) -> Duration {
    let mut hasher = DefaultHasher::new();
    (name, kind as u8).hash(&mut hasher);
    let window = period.min(SPREAD_PER_PROCESS.saturating_mul(processes.saturating_sub(1) as u32));
    window.mul_f64(hasher.finish() as f64 / u64::MAX as f64)
}

/// How long a probe's command took the last time. Slow ones queue apart, so that they hold up no quick one.
#[derive(Clone, Copy, PartialEq)]
pub enum Speed {
    Quick,
    Slow,
}

/// The bound on exec probes that are in flight.
pub struct Turns {
    quick: Queue,
    slow: Queue,
}

struct Queue {
    width: usize,
    turns: Semaphore,
    /// The replicas of one process get half of the turns at most, since they tend to hang together.
    shares: RefCell<HashMap<String, Weak<Semaphore>>>,
}

impl Turns {
    pub fn for_this_machine() -> Self {
        Self::new(TURNS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from))
    }

    fn new(width: usize) -> Self {
        Self { quick: Queue::new(width), slow: Queue::new(2 * width) }
    }

    /// Waits for a turn, and only then begins `probe`.
    pub async fn run<T>(&self, name: &str, speed: &mut Speed, probe: impl Future<Output = T>) -> T {
        let queue = match speed {
            Speed::Quick => &self.quick,
            Speed::Slow => &self.slow,
        };
        let (share, mut probe) = (queue.share_of(name), pin!(probe));
        let turn = (share.acquire().await, queue.turns.acquire().await);
        let in_turn = tokio::time::timeout(LONGEST_TURN, &mut probe).await;
        drop(turn);
        *speed = if in_turn.is_ok() { Speed::Quick } else { Speed::Slow };
        match in_turn {
            Ok(result) => result,
            Err(_) => probe.await,
        }
    }
}

impl Queue {
    fn new(width: usize) -> Self {
        Self { width, turns: Semaphore::new(width), shares: RefCell::default() }
    }

    fn share_of(&self, name: &str) -> Rc<Semaphore> {
        let mut shares = self.shares.borrow_mut();
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let known = shares.entry(split_replica(name).0.to_owned()).or_default();
        let share = known.upgrade().unwrap_or_else(|| Rc::new(Semaphore::new(self.width / 2)));
        *known = Rc::downgrade(&share);
        share
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn replicas_are_spread_over_the_period_and_a_lone_process_is_not_delayed() {
        let period = Duration::from_secs(10);
        let mut per_second = [0; 10];
        for replica in 0..600 {
            per_second[phase(&format!("a:{replica}"), ProbeKind::Liveness, period, 600).as_secs() as usize] += 1;
        }
        assert!(per_second.iter().all(|count| (30..90).contains(count)), "{per_second:?}");
        assert_eq!(phase("a", ProbeKind::Liveness, period, 1), Duration::ZERO);
    }

    #[tokio::test]
    async fn hung_probes_are_bounded_and_leave_turns_for_others() {
        let (turns, begun) = (&Turns::new(4), &Cell::new(0));
        let hang = |name: String, mut speed| {
            let probe = async move {
                begun.set(begun.get() + 1);
                std::future::pending::<()>().await;
            };
            let mut hung = Box::pin(async move { turns.run(&name, &mut speed, probe).await });
            let _ = hung.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            hung
        };
        let _replicas: Vec<_> = (0..10).map(|index| hang(format!("a:{index}"), Speed::Quick)).collect();
        let _slow: Vec<_> = (0..10).map(|index| hang(format!("b{index}"), Speed::Slow)).collect();
        assert_eq!(begun.get(), 2 + 8);
        let _other = hang("c".to_owned(), Speed::Quick);
        assert_eq!(begun.get(), 2 + 8 + 1);
    }
}
