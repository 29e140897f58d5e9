//! The colours of the names before lines of output, under `dacapo up`.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::spec::Name;

/// These are the terminal's numbers. Red is left out, since it would be taken for an error.
const COLOURS: [u8; 10] = [36, 33, 32, 35, 34, 96, 93, 92, 95, 94];

static LABELS: OnceLock<Mutex<BTreeMap<Name, Name>>> = OnceLock::new();

pub fn turn_on() {
    LABELS.get_or_init(Mutex::default);
}

/// Returns a name as stdout shows it. Colours are given out in turn, so that few processes share one.
pub(super) fn label(name: &Name) -> Name {
    let Some(labels) = LABELS.get() else { return name.clone() };
    let mut labels = labels.lock().unwrap_or_else(PoisonError::into_inner);
    let colour = COLOURS[labels.len() % COLOURS.len()];
    labels.entry(name.clone()).or_insert_with(|| format!("\x1b[{colour}m{name}\x1b[0m").into()).clone()
}
