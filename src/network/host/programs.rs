//! Runs the programs that change the network.

use std::env;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::error::{Error, cannot};

const SYSTEM_FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const LONGEST_CAUSE: usize = 500;

pub struct Program {
    name: &'static str,
    package: &'static str,
}

impl Program {
    pub const NFT: Self = Self { name: "nft", package: "nftables" };
    pub const IPTABLES: Self = Self { name: "iptables", package: "iptables" };
    pub const IPTABLES_RESTORE: Self = Self { name: "iptables-restore", package: "iptables" };

    pub fn find(&self) -> Result<PathBuf, Error> {
        let can_run =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        let found = folders().into_iter().map(|folder| folder.join(self.name)).find(can_run);
        found.ok_or(Error::NoProgram { name: self.name, package: self.package })
    }

    /// Returns the program's output. The arguments are split at spaces.
    pub fn run(&self, arguments: &str, input: &str) -> Result<String, Error> {
        output(self.name, command(self.find()?).args(arguments.split(' ')), input)
    }
}

/// It waits for the lock that other users of iptables may hold.
pub fn iptables(arguments: &str) -> Result<String, Error> {
    Program::IPTABLES.run(&format!("-w {arguments}"), "")
}

/// Makes these changes to one table of iptables, either all or none.
pub fn change_iptables(table: &str, changes: &[String]) -> Result<(), Error> {
    if !changes.is_empty() {
        Program::IPTABLES_RESTORE.run("-w --noflush", &format!("*{table}\n{}\nCOMMIT\n", changes.join("\n")))?;
    }
    Ok(())
}

/// Returns a command whose only variable is a `PATH` on which a plugin finds the same iptables as we do.
pub fn command(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", env::join_paths(folders()).unwrap_or_default());
    command
}

pub fn output(name: &str, command: &mut Command, input: &str) -> Result<String, Error> {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(cannot(format!("run {name}")))?;
    let stdin = child.stdin.take();
    let ended = std::thread::scope(|scope| {
        // A program that stops reading says why through its exit code.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    });
    let ended = ended.map_err(cannot(format!("wait for {name}")))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&ended.stdout), String::from_utf8_lossy(&ended.stderr));
    if ended.status.success() {
        return Ok(stdout.into_owned());
    }
    // A plugin gives its cause as JSON.
    let json: serde_json::Value = serde_json::from_str(&stdout).unwrap_or_default();
    let words: Vec<_> = json["msg"].as_str().unwrap_or(&stderr).split_whitespace().collect();
    let cause = if words.is_empty() { ended.status.to_string() } else { words.join(" ") };
    Err(Error::Failed { program: name.to_owned(), cause: cause.chars().take(LONGEST_CAUSE).collect() })
}

fn folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(SYSTEM_FOLDERS.map(PathBuf::from)).collect()
}
