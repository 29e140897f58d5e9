//! Getting images, by running `dacapo image pull` through the keeper. Those who want the same one share a pull.

use std::time::Duration;

use super::errand::{Answer, Errand, new_id};
use super::{Controller, Daemon};
use crate::container::images::Images;
use crate::keeper::protocol::Fate;
use crate::policy::Event;
use crate::spec::{Name, Pull};
use crate::sys::describe;

/// One that stalls fails long before this.
const LONGEST: Duration = Duration::from_secs(6 * 3600);

impl Controller {
    pub(super) fn pull(&mut self, name: Name) {
        let wanted = self.core.process(&name).and_then(|it| Some((it.spec.image()?.to_owned(), it.spec.pull)));
        let Some((image, policy)) = wanted else { return };
        let result = match (policy, Images::new(&self.images_dir()).get(&image)) {
            (Pull::IfNotPresent | Pull::Never, Some(_)) => Ok(()),
            (Pull::Never, None) => Err(format!("{image} is not here, and pull = \"Never\"")),
            (Pull::Always, _) | (Pull::IfNotPresent, None) => {
                let is_first = !self.pulls.contains_key(&image);
                self.pulls.entry(image.clone()).or_default().insert(name);
                if is_first {
                    self.spawn_task(async move |daemon| {
                        let result = daemon.run_pull(&image).await;
                        daemon.with(|controller| {
                            for name in controller.pulls.remove(&image).unwrap_or_default() {
                                controller.pulled(name, image.clone(), result.clone());
                            }
                        });
                    });
                }
                return;
            }
        };
        self.pulled(name, image, result);
    }

    fn pulled(&mut self, name: Name, image: String, result: Result<(), String>) {
        if let Err(cause) = &result {
            self.narrator.warn_once(&name, cause.clone());
        }
        self.apply(Event::Pulled { name, image, result });
    }
}

impl Daemon {
    async fn run_pull(&self, image: &str) -> Result<(), String> {
        let id = new_id(&format!("/pull/{image}"));
        let program = self.with(|controller| {
            let state_dir = format!("--state-dir={}", controller.images_dir().display());
            let insecure =
                controller.core.spec().daemon.insecure_registries.iter().map(|it| format!("--insecure-registry={it}"));
            let arguments = ["image", "pull", &state_dir, image].map(str::to_owned).into_iter().chain(insecure);
            controller.own_command(arguments.collect(), &id)
        })?;
        let errand = Errand { id, program, stdin: Vec::new(), timeout: LONGEST, pid_file: None };
        match self.run_errand(errand).await.map_err(|error| describe(&error))? {
            Answer { fate: Fate::Code(0), .. } => Ok(()),
            Answer { fate, output, .. } if output.is_empty() => Err(format!("the pull of {image} ended with {fate:?}")),
            Answer { output, .. } => Err(output.trim_start_matches("error: ").to_owned()),
        }
    }
}
