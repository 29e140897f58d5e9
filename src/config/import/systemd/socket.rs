//! Socket units, which become `sockets`.

use std::collections::BTreeMap;

use super::service::identity::is_account;
use super::table::{Table, inline};
use super::unit::Unit;
use super::unit::name::valid_name;
use super::unit::values;
use crate::spec::{Address, MOST_SOCKETS};

/// An empty assignment to any of these resets them all.
const LISTEN: &str = "ListenStream ListenDatagram ListenSequentialPacket ListenFIFO ListenSpecial ListenNetlink \
    ListenMessageQueue ListenUSBFunction";

/// Returns the addresses that are held. `taken` has those of the other processes, and gains these.
pub fn write(sockets: &[&Unit], taken: &mut BTreeMap<Address, ()>, table: &mut Table) -> Vec<String> {
    let (mut items, mut own) = (Vec::new(), BTreeMap::<Address, String>::new());
    for unit in sockets {
        let name = unit.get("FileDescriptorName", |it| Some(it.to_owned()).filter(|it| valid_name(it) == *it));
        let name = name.unwrap_or_else(|| valid_name(&unit.name.to_string()));
        let account = |key| unit.get(key, |name| is_account(name).then(|| name.to_owned()));
        let owner = account("SocketUser").unwrap_or_default()
            + &account("SocketGroup").map_or(String::new(), |it| format!(":{it}"));
        let mode = unit.get("SocketMode", values::mode).unwrap_or(0o666) & 0o777;
        let backlog =
            unit.get("Backlog", |text| text.parse::<u32>().ok()).filter(|it| (1..=i32::MAX as u32).contains(it));
        // The file of a socket is always removed when the socket closes.
        unit.flag("RemoveOnStop");
        unit.flag("Accept");
        for setting in unit.list(LISTEN) {
            let text = unit.expand(setting, &setting.value).unwrap_or_default();
            let is_ip = text.starts_with(|c: char| c.is_ascii_digit() || c == '[') && !text.contains('/');
            let text = match &*setting.key {
                "ListenStream" if is_ip || text.starts_with(['/', '@']) => text,
                "ListenDatagram" if is_ip => format!("{text}/udp"),
                _ => String::new(),
            };
            let parsed = Address::parse(&text, None, "/".as_ref()).ok();
            let Some(address) = parsed.filter(|_| !text.is_empty() && !text.contains("{replica")) else {
                unit.leave_out(setting, "dacapo holds only TCP, UDP and Unix stream sockets, at plain addresses");
                continue;
            };
            // One process may have `[::]` beside an IPv4 address, since the first is then for IPv6 alone.
            let is_pair =
                |one: &str, other: &str| one.starts_with("[::]") && other.contains('.') && !other.starts_with('[');
            let clashes = address.overlapping(&own).iter().any(|(_, it)| !is_pair(it, &text) && !is_pair(&text, it));
            if clashes || !address.overlapping(taken).is_empty() || items.len() >= MOST_SOCKETS {
                unit.leave_out(setting, "another socket has that address, or the process has too many");
                continue;
            }
            let mut item = inline([("address", text.as_str().into()), ("name", name.as_str().into())]);
            if let Address::Path(_) = address {
                item.insert("mode".to_owned(), format!("{mode:04o}").into());
                item.extend((!owner.is_empty()).then(|| ("owner".to_owned(), owner.as_str().into())));
            }
            item.extend(backlog.filter(|_| !address.is_udp()).map(|backlog| ("backlog".to_owned(), backlog.into())));
            items.push(item);
            own.insert(address, text);
        }
        unit.warn("its service starts with the daemon, and not at the first connection");
    }
    table.set_tables("sockets", items);
    taken.extend(own.keys().map(|address| (address.clone(), ())));
    own.into_values().collect()
}
