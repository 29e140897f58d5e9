//! Finding what `clean` must leave alone. That takes a look at every process's files, so starts that come together share it.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::clean::Protected;
use crate::spec::Spec;

#[derive(Clone, Default)]
pub struct Surveys(Arc<Mutex<Option<Survey>>>);

struct Survey {
    began: Instant,
    spec: Arc<Spec>,
    protected: Arc<Protected>,
}

impl Surveys {
    /// A survey that began before the start was asked for could miss a link that the last run has made. This blocks.
    pub fn since(&self, asked: Instant, spec: &Arc<Spec>, state_dir: Option<&Path>, binary: &Path) -> Arc<Protected> {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|survey| survey.began <= asked || !Arc::ptr_eq(&survey.spec, spec));
        let survey = latest.get_or_insert_with(|| Survey {
            began: Instant::now(),
            spec: spec.clone(),
            protected: Arc::new(Protected::find(spec, state_dir, binary)),
        });
        survey.protected.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_survey_serves_only_the_starts_that_were_waiting_for_it_with_the_same_config() {
        let (surveys, spec) = (Surveys::default(), Arc::<Spec>::default());
        let since = |asked, spec: &Arc<Spec>| surveys.since(asked, spec, None, Path::new("/bin/true"));
        let earlier = Instant::now() - Duration::from_secs(1);
        let first = since(earlier, &spec);
        assert!(Arc::ptr_eq(&first, &since(earlier, &spec)));
        let second = since(Instant::now(), &spec);
        assert!(!Arc::ptr_eq(&first, &second));
        assert!(!Arc::ptr_eq(&second, &since(earlier, &Arc::default())));
    }
}
