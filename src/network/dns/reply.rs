//! Writes a reply that fits the client's limit.

use simple_dns::rdata::OPT;
use simple_dns::{Packet, PacketFlag, RCODE, ResourceRecord};

use super::query::{LONGEST_QUERY, Query};

pub struct Reply<'a> {
    pub code: RCODE,
    pub flags: PacketFlag,
    pub answers: Vec<ResourceRecord<'a>>,
    pub authority: Vec<ResourceRecord<'a>>,
}

impl Reply<'_> {
    pub fn empty(code: RCODE) -> Self {
        Self { code, flags: PacketFlag::empty(), answers: Vec::new(), authority: Vec::new() }
    }

    pub fn write(self, query: &Query) -> Option<Vec<u8>> {
        let mut packet = Packet::new_reply(query.id);
        packet.set_flags(self.flags | PacketFlag::RECURSION_AVAILABLE);
        if query.recursion_desired {
            packet.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        *packet.rcode_mut() = self.code;
        *packet.opt_mut() = query.edns.map(|_| opt(LONGEST_QUERY as u16));
        packet.questions.push(query.question.clone());
        (packet.answers, packet.name_servers) = (self.answers, self.authority);
        loop {
            let bytes = packet.build_bytes_vec_compressed().ok()?;
            if bytes.len() <= query.longest_reply() {
                return Some(bytes);
            }
            // The records that fit stay, because an older musl does not ask again over TCP. A question alone fits.
            packet.set_flags(PacketFlag::TRUNCATION);
            packet.name_servers.clear();
            packet.answers.truncate(packet.answers.len() * query.longest_reply() / bytes.len());
        }
    }
}

/// The reply to a query with a version of EDNS other than 0.
pub fn bad_version(query: &Query) -> Option<Vec<u8>> {
    let mut bytes = Reply::empty(RCODE::NoError).write(query)?;
    // simple-dns puts the upper bits of BADVERS in the wrong byte of the OPT record, with which the reply ends.
    *bytes.iter_mut().nth_back(5)? = 1;
    Some(bytes)
}

pub fn opt(udp_packet_size: u16) -> OPT<'static> {
    OPT { opt_codes: Vec::new(), udp_packet_size, version: 0 }
}
