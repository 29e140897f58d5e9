//! Takes a client's message to its reply, from our own names or from the host's servers.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use simple_dns::{CLASS, Name, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::answer::{Answer, answer};
use super::limits::{Limits, Permit};
use super::query::Query;
use super::reply::{Reply, bad_version, opt};
use super::upstream::Upstream;
use super::zone::Zone;
use crate::network::service::LiveService;
use crate::spec::{Protocol, Subnet};

pub struct Resolver {
    pub limits: Limits,
    subnet: Subnet,
    services: watch::Receiver<Arc<[LiveService]>>,
    /// The zone is kept with the list that it was made from.
    zone: RefCell<Option<(Arc<[LiveService]>, Zone)>>,
    upstream: Upstream,
}

pub enum Handled {
    Now(Option<Vec<u8>>),
    Later(Forward),
}

/// A question that needs the host's servers.
pub struct Forward {
    resolver: Rc<Resolver>,
    client: Ipv4Addr,
    query: Query,
    /// This is what they are asked.
    message: Vec<u8>,
    aliases: Vec<ResourceRecord<'static>>,
    _permit: Permit,
}

impl Resolver {
    pub fn new(subnet: Subnet, services: watch::Receiver<Arc<[LiveService]>>, upstream: Upstream) -> Self {
        Self { limits: Limits::new(), subnet, services, zone: RefCell::default(), upstream }
    }

    /// Counts a datagram or a connection, and returns its sender if that is in the subnet and within its rate.
    pub fn admit(&self, peer: SocketAddr) -> Option<Ipv4Addr> {
        let IpAddr::V4(client) = peer.ip().to_canonical() else { return None };
        (self.subnet.0.contains(&client) && self.limits.rate.allows(client, Instant::now().into_std()))
            .then_some(client)
    }

    pub fn handle(self: &Rc<Self>, message: &[u8], client: Ipv4Addr, protocol: Protocol) -> Handled {
        let query = match Query::parse(message, protocol) {
            Ok(query) => query,
            Err(reply) => return Handled::Now(reply),
        };
        if query.edns.is_some_and(|edns| edns.version != 0) {
            return Handled::Now(bad_version(&query));
        }
        let Question { qclass, qtype, .. } = query.question;
        if !matches!(qclass, QCLASS::CLASS(CLASS::IN) | QCLASS::ANY) || matches!(qtype, QTYPE::AXFR | QTYPE::IXFR) {
            return Handled::Now(Reply::empty(RCODE::Refused).write(&query));
        }
        let (aliases, name) = match self.answer(&query) {
            Answer::Whole(reply) => return Handled::Now(reply.write(&query)),
            Answer::Elsewhere { aliases, name } => (aliases, name),
        };
        let message = if aliases.is_empty() { Some(message.to_vec()) } else { query_for_target(&query, name) };
        match message.zip(self.limits.questions.try_take(client)) {
            Some((message, _permit)) => {
                Handled::Later(Forward { resolver: self.clone(), client, query, message, aliases, _permit })
            }
            None => Handled::Now(Reply::empty(RCODE::ServerFailure).write(&query)),
        }
    }

    fn answer(&self, query: &Query) -> Answer {
        let services = self.services.borrow().clone();
        let mut kept = self.zone.borrow_mut();
        kept.take_if(|(source, _)| !Arc::ptr_eq(source, &services));
        let (_, zone) = kept.get_or_insert_with(|| (services.clone(), Zone::new(self.subnet, &services)));
        answer(zone, query)
    }
}

impl Forward {
    pub async fn reply(&self) -> Option<Vec<u8>> {
        let reply = self.ask().await.and_then(|theirs| self.reply_from(theirs));
        reply.or_else(|| Reply::empty(RCODE::ServerFailure).write(&self.query))
    }

    async fn ask(&self) -> Option<Vec<u8>> {
        let Resolver { limits, upstream, .. } = &*self.resolver;
        let deadline = Instant::now() + upstream.timeout;
        let _socket = timeout_at(deadline, limits.sockets.take(self.client)).await.ok()??;
        upstream.ask(&self.message, self.query.protocol, deadline).await
    }

    pub fn reply_from(&self, mut theirs: Vec<u8>) -> Option<Vec<u8>> {
        let query = &self.query;
        if theirs.len() > query.longest_reply() {
            let answers = self.aliases.clone();
            return Reply { flags: PacketFlag::TRUNCATION, answers, ..Reply::empty(RCODE::NoError) }.write(query);
        }
        if self.aliases.is_empty() {
            *theirs.first_chunk_mut()? = query.id.to_be_bytes();
            return Some(theirs);
        }
        let theirs = Packet::parse(&theirs).ok()?;
        let code = Some(theirs.rcode()).filter(|code| matches!(code, RCODE::NoError | RCODE::NameError))?;
        let mut flags = PacketFlag::AUTHORITATIVE_ANSWER;
        flags.set(PacketFlag::TRUNCATION, theirs.has_flags(PacketFlag::TRUNCATION));
        let authority = if code == RCODE::NoError && has_type(&theirs, query) { vec![] } else { theirs.name_servers };
        Reply { code, flags, answers: [self.aliases.clone(), theirs.answers].concat(), authority }.write(query)
    }
}

fn has_type(reply: &Packet, query: &Query) -> bool {
    reply.answers.iter().any(|record| record.match_qtype(query.question.qtype))
}

fn query_for_target(query: &Query, target: Name) -> Option<Vec<u8>> {
    let mut packet = Packet::new_query(0);
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    packet.questions.push(Question::new(target, query.question.qtype, query.question.qclass, false));
    *packet.opt_mut() = query.edns.map(|edns| opt(edns.size));
    packet.build_bytes_vec().ok()
}
