//! Getting images, by running `dacapo image pull` through the keeper. Those who want the same one, with the same logins, share a pull.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::task::JoinSet;

use super::keeper::HelperOutput;
use super::launch::{Helpers, StartError};
use super::sender::EventSender;
use crate::keeper::protocol::RunEnd;
use crate::policy::{Core, Event, PullError, PullStep};
use crate::spec::{Name, Pull, PullLogin};

/// A pull that stalls fails long before this.
const LONGEST_PULL: Duration = Duration::from_secs(6 * 3600);

pub struct ImagePulls {
    helpers: Helpers,
    events: EventSender,
    /// These processes wait for each image that is being pulled.
    waiting: BTreeMap<ImageAndLogins, BTreeSet<Name>>,
    looks: JoinSet<(Wanted, Result<bool, StartError>)>,
    pulls: JoinSet<(ImageAndLogins, Result<Option<String>, PullError>)>,
}

type ImageAndLogins = (String, Arc<[PullLogin]>);

/// An image that a process needs, and how it may be had.
struct Wanted {
    name: Name,
    image: String,
    policy: Pull,
    logins: Arc<[PullLogin]>,
    /// What `[daemon]` says about pulls, as flags of `image pull`.
    flags: Vec<String>,
}

impl ImagePulls {
    pub fn new(helpers: Helpers, events: EventSender) -> Self {
        Self { helpers, events, waiting: BTreeMap::new(), looks: JoinSet::new(), pulls: JoinSet::new() }
    }

    /// The core gets an [`Event::Pulled`] for the process, sooner or later.
    pub fn get(&mut self, name: Name, core: &Core) {
        let Some(spec) = core.process(&name).map(|process| &process.spec) else { return };
        let Some(image) = spec.image().map(str::to_owned) else { return };
        let daemon = &core.spec().daemon;
        let insecure = daemon.insecure_registries.iter().map(|registry| format!("--insecure-registry={registry}"));
        let flags = insecure.chain(daemon.allow_stale_images.then(|| "--allow-stale".to_owned())).collect();
        let (wanted, helpers) =
            (Wanted { name, image, policy: spec.pull, logins: spec.pull_logins.clone(), flags }, self.helpers.clone());
        self.looks.spawn_local(async move {
            let is_here = helpers.has_image(wanted.image.clone()).await;
            (wanted, is_here)
        });
    }

    /// Waits for a look in the store or a pull to end, and acts on it. Returns `None` at once if none is under way.
    pub async fn report_next(&mut self) -> Option<()> {
        tokio::select! {
            Some(Ok((wanted, is_here))) = self.looks.join_next() => match is_here {
                Ok(is_here) => self.take_step(PullStep::new(wanted.policy, is_here), wanted),
                Err(error) => self.report(wanted.name, &wanted.image, Err(PullError::Failed(error.to_string()))),
            },
            Some(Ok((pulled, result))) = self.pulls.join_next() => {
                let (image, _) = &pulled;
                for name in self.waiting.remove(&pulled).unwrap_or_default() {
                    if let Ok(Some(warning)) = &result {
                        self.events.warn(&name, warning.clone());
                    }
                    self.report(name, image, result.clone().map(drop));
                }
            }
            else => return None,
        }
        Some(())
    }

    fn take_step(&mut self, step: PullStep, Wanted { name, image, logins, flags, .. }: Wanted) {
        match step {
            PullStep::UseWhatIsHere => self.report(name, &image, Ok(())),
            PullStep::Refuse => self.report(name, &image, Err(PullError::Forbidden(image.clone()))),
            PullStep::Pull => {
                let wanted = (image, logins);
                if !self.waiting.contains_key(&wanted) {
                    self.pulls.spawn_local(pull(self.helpers.clone(), wanted.clone(), flags));
                }
                self.waiting.entry(wanted).or_default().insert(name);
            }
        }
    }

    fn report(&self, name: Name, image: &str, result: Result<(), PullError>) {
        if let Err(error) = &result {
            self.events.warn(&name, error.to_string());
        }
        self.events.send(Event::Pulled { name, image: image.to_owned(), result });
    }
}

/// A pull that succeeds may have a warning.
async fn pull(
    helpers: Helpers,
    (image, logins): ImageAndLogins,
    flags: Vec<String>,
) -> (ImageAndLogins, Result<Option<String>, PullError>) {
    let state_dir = format!("--state-dir={}", helpers.image_store().display());
    let mut arguments = Vec::from(["image", "pull", &state_dir, &image].map(str::to_owned));
    arguments.extend(flags);
    let (mut label, mut stdin) = (format!("pull/{image}"), Vec::new());
    if !logins.is_empty() {
        arguments.push("--logins-on-stdin".to_owned());
        stdin = serde_json::to_vec(&*logins).unwrap_or_default();
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        // Pulls that run at once need slots of their own. The key is random, so a label tells nothing of a password.
        label += &format!("/{:x}", KEY.hash_one(&stdin));
    }
    let result = match helpers.run_own(&label, &arguments, stdin, LONGEST_PULL).await {
        Ok(HelperOutput { end: RunEnd::Code(0), text, .. }) => {
            Ok(text.split_once("warning: ").map(|(_, warning)| warning.to_owned()))
        }
        Ok(HelperOutput { end, text, .. }) if text.is_empty() => Err(format!("the pull of {image} ended with {end:?}")),
        Ok(HelperOutput { text, .. }) => Err(text.trim_start_matches("error: ").to_owned()),
        Err(error) => Err(error.to_string()),
    };
    ((image, logins), result.map_err(PullError::Failed))
}
