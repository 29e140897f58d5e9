//! Reads a client's query.
//!
//! `Packet::parse` is not used for this. It refuses the types that it does not know, which must be passed on, and it
//! follows chains of pointers, which a client can make costly.

use simple_dns::{Label, Name, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, TYPE, header_buffer};

use crate::spec::Protocol;

pub const HEADER: usize = 12;
pub const LONGEST_QUERY: usize = 1232;
pub const LONGEST_DATAGRAM: usize = 4096;
const LONGEST_WITHOUT_EDNS: usize = 512;
const LONGEST_NAME: usize = 255;

pub struct Query {
    pub id: u16,
    pub question: Question<'static>,
    pub recursion_desired: bool,
    pub edns: Option<Edns>,
    pub protocol: Protocol,
}

#[derive(Clone, Copy)]
pub struct Edns {
    pub size: u16,
    pub version: u8,
}

impl Query {
    /// The error holds the reply, if the message is to have one.
    pub fn parse(message: &[u8], protocol: Protocol) -> Result<Self, Option<Vec<u8>>> {
        let header = message.first_chunk::<HEADER>().ok_or(None)?;
        if header_buffer::has_flags_unchecked(header, PacketFlag::RESPONSE) {
            return Err(None);
        }
        let id = header_buffer::id_unchecked(header);
        let opcode = header_buffer::opcode_unchecked(header);
        let reject = |code| {
            let mut reply = Packet::new_reply(id);
            (*reply.opcode_mut(), *reply.rcode_mut()) = (opcode, code);
            reply.build_bytes_vec().ok()
        };
        if opcode != OPCODE::StandardQuery {
            return Err(reject(RCODE::NotImplemented));
        }
        let (question, edns) = read_sections(message).ok_or_else(|| reject(RCODE::FormatError))?;
        let recursion_desired = header_buffer::has_flags_unchecked(header, PacketFlag::RECURSION_DESIRED);
        Ok(Self { id, question, recursion_desired, edns, protocol })
    }

    pub fn longest_reply(&self) -> usize {
        match self.protocol {
            Protocol::Tcp => u16::MAX.into(),
            Protocol::Udp => self.edns.map_or(0, |edns| edns.size.into()).clamp(LONGEST_WITHOUT_EDNS, LONGEST_DATAGRAM),
        }
    }
}

fn read_sections(message: &[u8]) -> Option<(Question<'static>, Option<Edns>)> {
    let [_, _, _, _, 0, 1, 0, 0, 0, 0, 0, additional, ..] = *message else { return None };
    let (question, rest) = read_question(message)?;
    let edns = match (additional, rest) {
        (0, _) => None,
        // An OPT record has the root for its name, and the type 41.
        (1, &[0, 0, 41, size_high, size_low, _, version, _, _, length_high, length_low, ref options @ ..])
            if options.len() >= u16::from_be_bytes([length_high, length_low]).into() =>
        {
            Some(Edns { size: u16::from_be_bytes([size_high, size_low]), version })
        }
        _ => return None,
    };
    (message.len() <= LONGEST_QUERY).then_some((question, edns))
}

/// Returns the first question and what follows it. No name comes before it, so it can have no pointer.
pub fn read_question(message: &[u8]) -> Option<(Question<'static>, &[u8])> {
    let mut rest = message.get(HEADER..)?;
    let (mut labels, mut total) = (Vec::new(), 0);
    loop {
        let length = usize::from(*rest.split_off_first()?);
        total += length + 1;
        if length > 63 || total > LONGEST_NAME {
            return None;
        } else if length == 0 {
            break;
        }
        labels.push(Label::new_unchecked(rest.split_off(..length)?));
    }
    let (kind, rest) = rest.split_first_chunk()?;
    let (class, rest) = rest.split_first_chunk()?;
    let kind = u16::from_be_bytes(*kind);
    let kind = QTYPE::try_from(kind).unwrap_or(QTYPE::TYPE(TYPE::Unknown(kind)));
    let class = QCLASS::try_from(u16::from_be_bytes(*class)).ok()?;
    Some((Question::new(Name::new_with_labels(&labels).into_owned(), kind, class, false), rest))
}

/// Returns the name in lower case. A dot within a label becomes a space, so that it does not pass for two labels.
pub fn lower_case(name: &Name) -> String {
    let letter = |&byte: &u8| if byte.is_ascii_graphic() && byte != b'.' { byte.to_ascii_lowercase() } else { b' ' };
    let labels: Vec<String> = name.as_bytes().map(|label| label.iter().map(letter).map(char::from).collect()).collect();
    labels.join(".")
}
