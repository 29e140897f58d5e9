//! The name of the user who has sent a command.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::controller::thread::JobQueue;
use crate::spec::Name;
use crate::sys::user;

/// A command is not held up for longer by a directory server. It must be given before one with no seat makes way.
const PATIENCE: Duration = Duration::from_millis(800);

#[derive(Clone, Default)]
pub struct Users {
    /// The look-up fills this in, so that an answer which comes late serves the next command.
    known: Arc<Mutex<BTreeMap<u32, Name>>>,
    lookups: JobQueue,
}

impl Users {
    /// Returns the number itself if it has no name, or none can be had in time.
    pub async fn name_of(&self, uid: u32) -> Name {
        let recall = || self.known.lock().ok()?.get(&uid).cloned();
        if let Some(name) = recall() {
            return name;
        }
        let known = self.known.clone();
        let look_up = move || {
            if let Some(name) = user::name_of(uid)
                && let Ok(mut known) = known.lock()
            {
                known.insert(uid, name.into());
            }
        };
        let _ = self.lookups.run(PATIENCE, look_up).await;
        recall().unwrap_or_else(|| uid.to_string().into())
    }
}
