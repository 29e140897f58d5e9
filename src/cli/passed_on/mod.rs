//! Another command's flags, kept as they were given too, so that any which it gains is passed on with no more work.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

pub struct PassedOn<Flags> {
    pub parsed: Flags,
    /// Each flag that was given, with its value if it takes one.
    pub given: Vec<(String, Option<String>)>,
}

impl<Flags: Args> Args for PassedOn<Flags> {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command.next_help_heading("Passed on to `run`")).next_help_heading(None)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<Flags: Args> FromArgMatches for PassedOn<Flags> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for flag in Flags::augment_args(Command::new("run")).get_arguments() {
            let id = flag.get_id().as_str();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let name = format!("--{}", flag.get_long().unwrap_or(id));
            if !flag.get_action().takes_values() {
                given.push((name, None));
                continue;
            }
            for value in matches.get_raw(id).into_iter().flatten() {
                let value = value.to_str().ok_or_else(|| clap::Error::new(ErrorKind::InvalidUtf8))?;
                given.push((name.clone(), Some(value.to_owned())));
            }
        }
        Ok(Self { parsed: Flags::from_arg_matches(matches)?, given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
