//! `image pull`, `image list` and `image prune`.

use std::io::{self, Write};
use std::path::Path;

use bytesize::ByteSize;

use super::args::ImageCommand;
use super::error::Error;
use super::screen::{Format, between, print_json, print_table};
use crate::container::images::{Image, Images};
#[cfg(feature = "containers")]
use crate::container::pull::pull;
use crate::control::client::{self, Client};
use crate::control::{Failure, Request};
use crate::spec::reference;
use crate::sys::describe;

pub fn image(command: ImageCommand, state_dir: &Path) -> Result<(), Error> {
    let state_dir = std::path::absolute(state_dir)?;
    let cannot =
        |error| Failure::new(format!("cannot use the images in {}: {}", state_dir.display(), describe(&error)));
    match command {
        ImageCommand::Pull { names, insecure_registry } => {
            #[cfg(feature = "containers")]
            crate::container::environment::complete()
                .map_err(|error| Failure::new(format!("cannot start the pull: {}", describe(&error))))?;
            crate::probe::install_ciphers();
            for name in names {
                let name = reference::normalise(&name, Path::new(".")).map_err(Failure::usage)?;
                let images = Images::open_or_make(&state_dir).map_err(cannot)?;
                let image = pull(&images, &name, &insecure_registry)
                    .map_err(|cause| Failure::new(format!("cannot pull {name}: {cause}")))?;
                writeln!(io::stdout(), "{name} is {}", image.id)?;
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
        ImageCommand::Prune { all } => {
            let images = Images::open_or_make(&state_dir).map_err(cannot)?;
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
            let (gone, layers) = images.prune(|name| wanted.iter().any(|it| it == name)).map_err(cannot)?;
            for image in gone {
                writeln!(io::stdout(), "removed {}", image.name)?;
            }
            writeln!(io::stdout(), "removed {layers} layer{}", if layers == 1 { "" } else { "s" })?;
        }
    }
    Ok(())
}

fn row(image: Image) -> Vec<String> {
    let short_id = image.id.chars().skip("sha256:".len()).take(12).collect();
    let age = between(image.pulled_at, jiff::Timestamp::now());
    vec![image.name, short_id, image.layers.len().to_string(), ByteSize(image.size).to_string(), format!("{age} ago")]
}

#[cfg(not(feature = "containers"))]
fn pull(_: &Images, _: &str, _: &[String]) -> Result<Image, Failure> {
    Err(Failure::new("this dacapo was built without the `containers` feature"))
}
