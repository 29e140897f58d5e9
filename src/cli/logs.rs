//! `logs`: printing the output of processes.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::time::Duration;

use super::args;
use super::error::Error;
use crate::control::client::{self, Client};
use crate::control::{Failure, Request, Targets};
use crate::logs::reader::{Location, Reader, Runs};
use crate::spec::LogFormat;
use crate::sys::{describe, descriptors};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

pub fn logs(client: &Client, args: &args::Logs) -> Result<(), Error> {
    let targets = Targets { patterns: vec![args.name.clone()], state: None };
    let locations = match client.query::<Location>(&Request::Logs { targets }) {
        Err(error @ client::Error::NoDaemon(_)) => vec![Location::left_in(&client.state_dir, &args.name).ok_or(error)?],
        result => result?,
    };
    let are_many = locations.len() > 1;
    for location @ Location { name, .. } in &locations {
        if args.timestamps && location.format == LogFormat::Raw {
            return Err(Failure::usage(format!(
                "cannot show timestamps: {name} has log.format = \"raw\", which keeps none"
            ))
            .into());
        }
        if args.previous && location.last_run.is_none() {
            return Err(Failure::new(format!("cannot show the previous run: no run of {name} has ended yet")).into());
        }
    }

    descriptors::raise_limit();
    let mut out = BufWriter::new(io::stdout().lock());
    let mut readers = Vec::new();
    for location in locations {
        let name = location.name.clone();
        let mut reader =
            Reader::open(location, &client.state_dir, if args.previous { Runs::Previous } else { Runs::All })
                .map_err(|error| Failure::new(format!("cannot read {error}")))?;
        if let Some(lines) = args.tail {
            let cannot = |error| Failure::new(format!("cannot read the log of {name}: {}", describe(&error)));
            reader.keep_tail(lines).map_err(cannot)?;
        }
        reader.timestamps = args.timestamps;
        reader.prefix = if are_many { format!("{name} | ") } else { String::new() };
        // Each log is printed before the next is opened, because there may be more of them than descriptors.
        reader.print(&mut out)?;
        readers.push(reader);
    }
    if args.follow {
        loop {
            out.flush()?;
            wait_unless_unread()?;
            for reader in &mut readers {
                reader.follow(&mut out)?;
            }
        }
    }
    for reader in &mut readers {
        reader.finish(&mut out)?;
    }
    Ok(out.flush()?)
}

/// Sleeps, unless stdout has lost its reader: `logs -f | grep -m1 ready` must end without a further line.
fn wait_unless_unread() -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    match poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], FOLLOW_INTERVAL.try_into().ok().as_ref()) {
        Ok(1..) => Err(ErrorKind::BrokenPipe.into()),
        Ok(0) | Err(_) => Ok(()),
    }
}
