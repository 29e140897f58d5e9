//! `inject`: printing manifests with their containers under `dacapo run`.

mod images;

use std::io::{self, Read, Write};
use std::path::Path;

use super::args::InjectArgs;
use super::error::Error;
use super::load::load;
use crate::config::{MAIN, Setting, is_stdin};
use crate::control::Failure;
use crate::host_check::CheckLevel;
use crate::inject::{self, Options, Rewritten};
use crate::spec::{Profile, Restart};
use crate::sys::describe;
use crate::{escape, safe_path};

const MAX_BYTES: u64 = 8 << 20;

/// Prints nothing unless all has gone well, since what it prints may go straight to a cluster.
pub fn inject(args: InjectArgs, state_dir: Option<&Path>) -> Result<(), Error> {
    if state_dir.is_some() {
        let help = "help: leave it out; a count that outlived the container would keep the command from starting again";
        return Err(Failure::usage(format!("cannot use --state-dir in a pod\n{help}")).into());
    }
    let options = options(&args)?;
    if options.process.restart != Restart::Always || options.process.profile == Profile::Kubelet {
        warn(&["with this --restart or --profile, a clean exit is not followed by the next run at once".to_owned()])?;
    }
    let name = if is_stdin(&args.file) { "stdin".to_owned() } else { args.file.display().to_string() };
    let manifests = read(&args.file).map_err(|cause| Failure::usage(format!("cannot read {name}: {cause}")))?;
    match inject::rewrite(&manifests, &options, &mut images::reader(&args.insecure_registry)) {
        Ok(Rewritten { text, warnings }) => {
            warn(&warnings)?;
            let mut stdout = io::stdout();
            Ok(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())?)
        }
        Err(error) => {
            if let inject::Error::NoSuchContainer { warnings, .. } = &error {
                warn(warnings)?;
            }
            let failure = if error.is_of_registry() { Failure::new } else { Failure::usage };
            Err(failure(format!("cannot rewrite {name}: {error}")).into())
        }
    }
}

/// The flags are checked as `run` will check them, but not against this machine, where they will not run.
fn options(InjectArgs { image, container, run, .. }: &InjectArgs) -> Result<Options, Error> {
    let mut input = run.parsed.input(vec!["injected".to_owned()], false);
    let spec = load(&mut input, CheckLevel::Text)?;
    let process = spec.processes.get(MAIN).cloned().ok_or(Error::Config)?;
    let key_of = |setting: &Setting| Some(setting.assignment.split_once('=')?.0.trim().to_owned());
    let options = Options {
        image: image.clone(),
        containers: container.clone(),
        // Each container needs a port of its own.
        flags: run.given.iter().filter(|(flag, _)| flag != "--listen").flat_map(words).collect(),
        listen: run.parsed.listen.clone(),
        keys: run.parsed.settings().iter().filter_map(key_of).collect(),
        clean: run.parsed.clean.clone(),
        needs_whole_binary: input.read().report.needs_whole_binary.get(),
        process,
    };
    options.check().map_err(|error| Failure::usage(error.to_string()))?;
    Ok(options)
}

fn words((flag, value): &(String, Option<String>)) -> Vec<String> {
    match value {
        None => vec![flag.clone()],
        Some(value) if value.starts_with('-') => vec![format!("{flag}={value}")],
        Some(value) => vec![flag.clone(), value.clone()],
    }
}

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not UTF-8; save it as UTF-8")]
    NotUtf8,
    /// This is what a command that has failed leaves in a pipe.
    #[error("it is empty")]
    Empty,
}

/// Unlike a config, the text keeps its byte-order mark and its line ends, since most of it is printed again.
fn read(file: &Path) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    if is_stdin(file) {
        io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    } else {
        bytes = safe_path::read(file, MAX_BYTES + 1)?;
    }
    match bytes {
        _ if bytes.len() as u64 > MAX_BYTES => Err(ReadError::TooLarge),
        _ if bytes.trim_ascii().is_empty() => Err(ReadError::Empty),
        _ => String::from_utf8(bytes).map_err(|_| ReadError::NotUtf8),
    }
}

fn warn(warnings: &[String]) -> io::Result<()> {
    warnings.iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {}", escape::line(warning)))
}
