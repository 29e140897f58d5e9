//! The commands that print something for another program: `import`, `completions`, and the man pages.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::args::Cli;
use super::error::Error;
use super::screen;
use crate::config::{Input, Origin, Report, ReportStyle, Source, supervisord, systemd};
use crate::control::Failure;

pub fn import(file: &Path) -> Result<(), Error> {
    print_imported(supervisord::import(file))
}

pub fn import_systemd(files: &[PathBuf]) -> Result<(), Error> {
    print_imported(systemd::import(files))
}

fn print_imported((toml, report): (Option<String>, Report)) -> Result<(), Error> {
    screen::print_report(&report);
    let source = Source { path: "the imported TOML".into(), text: toml.ok_or(Error::Config)? };
    io::stdout().write_all(source.text.as_bytes())?;

    // supervisord allows a little that dacapo does not, such as two programs whose names differ only in an accent.
    let origin = Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false };
    let loaded = Input::new(origin).replay();
    if loaded.spec.is_none() {
        let report = loaded.report.render(ReportStyle::Plain);
        return Err(Failure::usage(format!("what was printed needs mending:\n\n{report}")).into());
    }
    Ok(())
}

pub fn import_procfile(file: &Path) -> Result<(), Error> {
    let (toml, report) = crate::config::procfile::import(file);
    screen::print_report(&report);
    Ok(io::stdout().write_all(toml.ok_or(Error::Config)?.as_bytes())?)
}

pub fn completions(shell: clap_complete::Shell) -> io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "dacapo", &mut script);
    io::stdout().write_all(&script)
}

pub fn man_pages(folder: &Path) -> io::Result<()> {
    clap_mangen::generate_to(public(), folder)
}

/// Returns the command line without the hidden commands, which completions would offer.
fn public() -> clap::Command {
    let all = Cli::command();
    let bare = clap::Command::new("dacapo").version(crate::VERSION).args(all.get_arguments());
    let described = bare
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default());
    described.subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
