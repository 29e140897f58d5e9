//! Answers a question from our own names.

use std::net::Ipv4Addr;

use simple_dns::rdata::{CNAME, PTR, RData, SOA, SRV};
use simple_dns::{CLASS, Name, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::query::{Query, lower_case};
use super::reply::Reply;
use super::zone::{Found, Records, Zone, apex};
use crate::spec::CLUSTER_DOMAIN;

const TTL: u32 = 5;
const MOST_ALIASES: usize = 8;
/// No record takes fewer bytes, which bounds how many are worth making.
const SHORTEST_RECORD: usize = 14;

pub enum Answer {
    Whole(Reply<'static>),
    /// The host's servers have the records of `name`, to which the aliases lead, if there are any.
    Elsewhere {
        aliases: Vec<ResourceRecord<'static>>,
        name: Name<'static>,
    },
}

pub fn answer(zone: &mut Zone, query: &Query) -> Answer {
    let kind = query.question.qtype;
    let mut reply = Reply { flags: PacketFlag::AUTHORITATIVE_ANSWER, ..Reply::empty(RCODE::NoError) };
    let mut name = query.question.qname.clone();
    while reply.answers.len() <= MOST_ALIASES {
        let key = lower_case(&name);
        let data = match zone.find(&key) {
            Found::NotOurs => return Answer::Elsewhere { aliases: reply.answers, name },
            Found::Records(Records { alias: Some(target), .. }) => {
                let target = owned(target);
                reply.answers.push(record(name, RData::CNAME(CNAME(target.clone()))));
                if asks_for(kind, TYPE::CNAME) {
                    return Answer::Whole(reply);
                }
                name = target;
                continue;
            }
            Found::Records(_) if key == CLUSTER_DOMAIN && asks_for(kind, TYPE::SOA) => vec![soa()],
            Found::Records(records) => select(records, kind, query.longest_reply() / SHORTEST_RECORD + 1),
            Found::Implied(address) => address.iter().filter(|_| asks_for(kind, TYPE::A)).map(a).collect(),
            Found::NoSuchName => {
                reply.code = RCODE::NameError;
                Vec::new()
            }
        };
        if data.is_empty() {
            reply.authority.push(record(owned(apex(&key)), soa()));
        }
        reply.answers.extend(data.into_iter().map(|data| record(name.clone(), data)));
        return Answer::Whole(reply);
    }
    Answer::Whole(Reply::empty(RCODE::ServerFailure))
}

fn select(records: &mut Records, kind: QTYPE, most: usize) -> Vec<RData<'static>> {
    let turn = records.turn;
    let srv = |(port, target): &(u16, String)| SRV { priority: 0, weight: 100, port: *port, target: owned(target) };
    let data: Vec<_> = if asks_for(kind, TYPE::A) && !records.addresses.is_empty() {
        rotated(&records.addresses, turn).take(most).map(a).collect()
    } else if asks_for(kind, TYPE::SRV) && !records.ports.is_empty() {
        rotated(&records.ports, turn).take(most).map(srv).map(RData::SRV).collect()
    } else if asks_for(kind, TYPE::PTR) {
        records.pointers.iter().take(most).map(|target| RData::PTR(PTR(owned(target)))).collect()
    } else {
        Vec::new()
    };
    // A client asks for AAAA along with each A. If that took a turn, one of two addresses would always be first.
    records.turn = turn.wrapping_add(usize::from(!data.is_empty()));
    data
}

fn rotated<T>(items: &[T], turn: usize) -> impl Iterator<Item = &T> {
    let (last, first) = items.split_at(turn.checked_rem(items.len()).unwrap_or(0));
    first.iter().chain(last)
}

fn asks_for(asked: QTYPE, kind: TYPE) -> bool {
    asked == QTYPE::ANY || asked == QTYPE::TYPE(kind)
}

fn a(address: &Ipv4Addr) -> RData<'static> {
    RData::A((*address).into())
}

/// Only `minimum` matters, as the TTL of a negative answer: no other server copies the zone.
fn soa() -> RData<'static> {
    let [mname, rname] = ["ns.dns", "hostmaster"].map(|name| owned(&format!("{name}.{CLUSTER_DOMAIN}")));
    RData::SOA(SOA { mname, rname, serial: 1, refresh: 7200, retry: 1800, expire: 86400, minimum: TTL })
}

fn record(name: Name<'static>, data: RData<'static>) -> ResourceRecord<'static> {
    ResourceRecord::new(name, CLASS::IN, TTL, data)
}

fn owned(name: &str) -> Name<'static> {
    Name::new_unchecked(name).into_owned()
}
