//! When to ask again for an eviction that the API server has refused. Each attempt costs three writes.

use std::collections::BTreeMap;

const FIRST_WAIT: u64 = 4;
const LONGEST_WAIT: u64 = 10;

/// All times are counted in cycles.
#[derive(Default)]
pub struct Retries {
    cycle: u64,
    /// The key is the pod's uid.
    due: BTreeMap<String, u64>,
}

impl Retries {
    pub fn begin_cycle(&mut self) {
        self.cycle += 1;
        self.due.retain(|_, due| *due + LONGEST_WAIT > self.cycle);
    }

    pub fn put_off(&mut self, uid: &str) {
        let wait = if self.due.contains_key(uid) { LONGEST_WAIT } else { FIRST_WAIT };
        self.due.insert(uid.to_owned(), self.cycle + wait);
    }

    pub fn is_waiting(&self, uid: &str) -> bool {
        self.due.get(uid).is_some_and(|due| *due > self.cycle)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refused_eviction_is_asked_for_after_four_cycles_and_then_in_every_tenth() {
        let mut retries = super::Retries::default();
        let asked = (0..30).filter(|_| {
            retries.begin_cycle();
            let is_due = !retries.is_waiting("pod");
            if is_due {
                retries.put_off("pod");
            }
            is_due
        });
        assert_eq!(Vec::from_iter(asked), [0, 4, 14, 24]);
    }
}
