//! The items of `sockets`.

use crate::config::builder::socket::SocketBuilder;
use crate::config::syntax::field::Field;
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{count, scalar, word};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::{MOST_SOCKETS, Protocol, split_owner};

pub const SOCKET_KEYS: &[Key<SocketBuilder>] = keys! { |socket, field|
    /// Where to listen: `HOST:PORT`, a port, or the path of a Unix socket.
    "address": scalar() => socket.address = field.text()?.to_owned(),
    /// Another name for `address`.
    "listen": scalar() => socket.address = field.text()?.to_owned(),
    /// In place of `address`, the path of a Unix socket.
    "path": scalar() => socket.address = format!("unix:{}", field.text()?),
    /// The protocol of a port. The default is `tcp`.
    "protocol": word::<Protocol>() => socket.protocol = Some(field.word()?),
    /// The socket's name in `LISTEN_FDNAMES`. The default is the name of the process.
    "name": scalar() => socket.name = Some(field.name(field.text()?)?),
    /// The permissions of a Unix socket's file, in octal, such as `"0660"`.
    "mode": scalar() => socket.mode = Some(field.permissions(r#"an octal mode, such as "0660" or 0o660"#)?),
    /// The owner of a Unix socket's file: `USER`, `USER:GROUP` or `:GROUP`.
    "owner": scalar() => socket.owner = Some(owner(field)?),
    /// How many connections may wait. The default, and the most that counts, is `net.core.somaxconn`.
    "backlog": count() => socket.backlog = Some(field.integer(1..=i32::MAX)?),
};

pub fn sockets(field: &Field<'_>) -> Option<Vec<SocketBuilder>> {
    Some(field.not_in_run_only()?.list(socket)?)
        .filter(|sockets| sockets.len() <= MOST_SOCKETS)
        .or_else(|| field.fail(format_args!("a process may have at most {MOST_SOCKETS} sockets"), None))
}

/// Reads an address, or a table of [`SOCKET_KEYS`].
fn socket(field: &Field<'_>) -> Option<SocketBuilder> {
    let folder = field.or_fail(std::path::absolute(field.report.folder(&field.node.at).join(".")))?;
    let mut socket = SocketBuilder { folder, at: Some(field.node.at.clone()), ..SocketBuilder::default() };
    if matches!(field.node.value, Value::Table(_)) {
        let given = table::read(field, SOCKET_KEYS, &mut socket);
        if ["address", "listen", "path"].into_iter().filter(|key| given.contains_key(key)).count() != 1 {
            return field.fail("a socket needs exactly one address", None);
        }
    } else {
        socket.address = field.text()?.to_owned();
    }
    field.charge(socket.size())?;
    // An address that could not be read has been reported.
    Some(socket).filter(|socket| !socket.address.is_empty())
}

pub fn owner(field: &Field<'_>) -> Option<String> {
    let owner = field.text()?;
    let is_valid = split_owner(owner) != (None, None) && owner.matches(':').count() <= 1;
    is_valid.then(|| owner.to_owned()).or_else(|| field.expected(r#""USER", "USER:GROUP" or ":GROUP""#))
}
