//! `image pull`, `image list`, `image prune` and `image rm`.

use std::io::{self, Write};
use std::path::Path;

use bytesize::ByteSize;

use super::args::ImageCommand;
use super::error::Error;
use super::screen::{Format, between, print_json, print_table};
use crate::container::images::{Image, Images, Removal};
#[cfg(feature = "containers")]
use crate::container::pull::pull;
use crate::control::client::{self, Client};
use crate::control::{Failure, Request};
use crate::spec::{PullLogin, reference};
use crate::sys::describe;

pub fn image(command: ImageCommand, state_dir: &Path) -> Result<(), Error> {
    let state_dir = std::path::absolute(state_dir)?;
    let cannot =
        |error| Failure::new(format!("cannot use the images in {}: {}", state_dir.display(), describe(&error)));
    match command {
        ImageCommand::Pull { names, insecure_registry, allow_stale, logins_on_stdin } => {
            #[cfg(feature = "containers")]
            crate::container::environment::complete()
                .map_err(|error| Failure::new(format!("cannot start the pull: {}", describe(&error))))?;
            crate::probe::install_ciphers();
            // The parser's own message could quote a password.
            let logins = logins_on_stdin.then(|| serde_json::from_reader(io::stdin().lock())).transpose();
            let logins: Vec<PullLogin> =
                logins.map_err(|_| Failure::usage("cannot read the logins on stdin"))?.unwrap_or_default();
            for name in names {
                let name = reference::normalise(&name, Path::new(".")).map_err(Failure::usage)?;
                let images = Images::open_or_make(&state_dir).map_err(cannot)?;
                let (image, warning) = pull(&images, &name, &insecure_registry, allow_stale, &logins)
                    .map_err(|cause| Failure::new(format!("cannot pull {name}: {cause}")))?;
                writeln!(io::stdout(), "{name} is {}", image.id)?;
                if let Some(warning) = warning {
                    writeln!(io::stderr(), "warning: {warning}")?;
                }
            }
        }
        ImageCommand::List { json } => {
            let store = Images::open(&state_dir).map_err(cannot)?;
            let images = store.map(|store| store.list()).transpose().map_err(cannot)?.unwrap_or_default();
            match json.format() {
                Format::Json => print_json(&images)?,
                Format::Text => print_table(&["IMAGE", "ID", "LAYERS", "SIZE", "PULLED"], images.into_iter().map(row))?,
            }
        }
        ImageCommand::Prune { all, dry_run } => {
            let images = Images::open_or_make(&state_dir).map_err(cannot)?;
            let lock = images.lock_for_removal().map_err(cannot)?;
            let client = Client { state_dir: state_dir.clone(), deadline: None };
            let wanted = match client.query::<String>(&Request::Images) {
                Err(client::Error::NoDaemon(_)) if all => Vec::new(),
                Err(client::Error::NoDaemon(_)) => {
                    let help = "help: start the daemon, or pass --all to remove every image";
                    let message = format!("cannot prune: no daemon is running to say which images it needs\n{help}");
                    return Err(Failure::new(message).into());
                }
                result => result?,
            };
            let removal = images.plan_removal(lock, |name| !wanted.iter().any(|it| it == name)).map_err(cannot)?;
            if !dry_run {
                removal.carry_out().map_err(cannot)?;
            }
            print_removal(if dry_run { "would remove" } else { "removed" }, &removal)?;
        }
        ImageCommand::Rm { names } => {
            let names = names.iter().map(|name| reference::normalise(name, Path::new(".")));
            let names = names.collect::<Result<Vec<_>, _>>().map_err(Failure::usage)?;
            let images = Images::open_or_make(&state_dir).map_err(cannot)?;
            let lock = images.lock_for_removal().map_err(cannot)?;
            let removal = images.plan_removal(lock, |name| names.iter().any(|it| it == name)).map_err(cannot)?;
            let client = Client { state_dir: state_dir.clone(), deadline: None };
            let in_use = match client.query::<String>(&Request::ImagesInUse) {
                Err(client::Error::NoDaemon(_)) => Vec::new(),
                result => result?,
            };
            for name in &names {
                if let Some(cause) = obstacle(name, &removal, &in_use) {
                    return Err(Failure::new(format!("cannot remove {name}: {cause}")).into());
                }
            }
            removal.carry_out().map_err(cannot)?;
            print_removal("removed", &removal)?;
        }
    }
    Ok(())
}

/// Says why an image cannot be removed.
fn obstacle(name: &str, removal: &Removal<'_>, in_use: &[String]) -> Option<&'static str> {
    if removal.running.iter().any(|image| image.name == name) {
        Some("it is in use by a container")
    } else if !removal.images.iter().any(|image| image.name == name) {
        Some("there is no such image here")
    } else if in_use.iter().any(|it| it == name) {
        Some("it is in use by the daemon's config, or by the one that an unfinished rollout would go back to")
    } else {
        None
    }
}

fn print_removal(verb: &str, removal: &Removal<'_>) -> io::Result<()> {
    for image in &removal.images {
        writeln!(io::stdout(), "{verb} {}", image.name)?;
    }
    let layers = removal.layers.len();
    writeln!(io::stdout(), "{verb} {layers} layer{}", if layers == 1 { "" } else { "s" })
}

fn row(image: Image) -> Vec<String> {
    let short_id = image.id.chars().skip("sha256:".len()).take(12).collect();
    let age = between(image.pulled_at, jiff::Timestamp::now());
    vec![image.name, short_id, image.layers.len().to_string(), ByteSize(image.size).to_string(), format!("{age} ago")]
}

#[cfg(not(feature = "containers"))]
fn pull(_: &Images, _: &str, _: &[String], _: bool, _: &[PullLogin]) -> Result<(Image, Option<String>), Failure> {
    Err(Failure::new("this dacapo was built without the `containers` feature"))
}
