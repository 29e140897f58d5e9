//! What must not be in a folder that `clean` names, as far as names tell.

use std::path::Path;

/// Each folder directly in this one is a user's home, which `~/$UNSET` leads to.
pub const HOMES: &str = "/home";

/// A variable that is unset in a script can leave one of these where a folder below it was meant.
pub fn system_folders() -> impl Iterator<Item = &'static Path> {
    let all = "/ /bin /boot /dev /etc /home /lib /lib64 /proc /root /run /sbin /sys /usr/bin /usr/lib /usr/local \
        /usr/sbin /usr/share /var/lib /var/log";
    all.split_whitespace().map(Path::new)
}

/// Returns the argument that names an interpreter's script, if any does. Other arguments may be a batch's own files.
pub fn script_argument<'a>(command: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const INTERPRETERS: [&str; 11] =
        ["sh", "ash", "bash", "dash", "zsh", "java", "node", "perl", "php", "python", "ruby"];
    let mut words = command.into_iter();
    let program = words.next()?.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    words.find(|word| !word.starts_with('-')).filter(|_| INTERPRETERS.contains(&program))
}
