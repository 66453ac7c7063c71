//! DNS (RFC 1035), in datagrams or in a stream. An answer has the id and the question of its query.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use simple_dns::rdata::RData;
use simple_dns::{OPCODE, Packet, PacketFlag, QTYPE, ResourceRecord};

use super::{Caller, Context, Decoder, Guess, Pending, Shared, Side, Step, names};
use crate::model::{Protocol, Timestamp};

/// Longer than resolvers wait before they ask again.
const PATIENCE_NS: u64 = 15_000_000_000;
const MOST_ANSWERS: usize = 32;
const MOST_QUERIES: usize = 1 << 16;
const HEADER: usize = 12;
const STATUSES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSET", "NOTAUTH", "NOTZONE",
];

/// A query's id, its name, whether it was received, and the other end of its datagram.
type Key = (u16, String, bool, Option<String>);

struct Message {
    id: u16,
    name: String,
    /// None for a query.
    status: Option<u8>,
    answers: Vec<String>,
}

fn answer(record: &ResourceRecord<'_>) -> String {
    let kind = format!("{:?}", record.rdata.type_code());
    match &record.rdata {
        RData::A(it) => Ipv4Addr::from(it.address).to_string(),
        RData::AAAA(it) => Ipv6Addr::from(it.address).to_string(),
        RData::CNAME(it) => format!("{kind} {}", it.0),
        RData::PTR(it) => format!("{kind} {}", it.0),
        RData::NS(it) => format!("{kind} {}", it.0),
        RData::MX(it) => format!("{kind} {}", it.exchange),
        RData::SRV(it) => format!("{kind} {}:{}", it.target, it.port),
        // A text may be a secret.
        _ => kind,
    }
}

impl Message {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let &[_, _, _, flags, 0, 1, ref counts @ ..] = bytes.first_chunk::<HEADER>()? else {
            return None;
        };
        // The records of an answer that was cut short or is odd cannot be read, but its question can.
        let mut question_alone = bytes.to_vec();
        question_alone[6..HEADER].fill(0);
        let packet = Packet::parse(bytes).or_else(|_| Packet::parse(&question_alone)).ok()?;
        let (question, is_response) =
            (packet.questions.first()?, packet.has_flags(PacketFlag::RESPONSE));
        if packet.opcode() != OPCODE::StandardQuery
            || (!is_response && !matches!(counts, [0, 0, 0, 0..=1, 0, 0..=2]))
        {
            return None;
        }
        let kind = match question.qtype {
            QTYPE::TYPE(kind) => format!("{kind:?}"),
            other => format!("{other:?}"),
        };
        Some(Self {
            id: packet.id(),
            name: names::shortened(format!("{kind} {}", question.qname).as_bytes()),
            status: is_response.then_some(flags & 0xf),
            answers: packet.answers.iter().take(MOST_ANSWERS).map(answer).collect(),
        })
    }
}

#[derive(Default)]
struct Queries(BTreeMap<Key, Pending>);

impl Queries {
    /// Returns an earlier query that this one repeats, which then has had no answer.
    fn read(
        &mut self,
        message: Message,
        size: u64,
        peer: Option<String>,
        context: &mut Context<'_>,
    ) -> Option<Pending> {
        let key = (message.id, message.name.to_ascii_lowercase(), context.is_server, peer);
        let Some(status) = message.status else {
            let mut pending = context.begin(Protocol::Dns, message.name, size, Vec::new);
            (pending.exchange.peer, pending.exchange.text) = (key.3.clone(), None);
            return self.0.insert(key, pending);
        };
        let mut pending = self.0.remove(&key)?;
        match STATUSES.get(usize::from(status)) {
            Some(word) if status == 0 => pending.succeed(word),
            word => pending.fail(word.unwrap_or(&"ERROR")),
        }
        (pending.exchange.answers, pending.exchange.response_bytes) = (message.answers, size);
        context.end(pending);
        None
    }
}

/// In a stream, each message follows its length.
fn framed(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*length).into())
}

pub fn recognise(bytes: &[u8]) -> Guess {
    Guess::request::<Queries>(match framed(bytes) {
        Some(message) => Some(Message::parse(message).is_some_and(|it| it.status.is_none())),
        None if bytes[0] <= 2 && bytes.get(6..8).is_none_or(|questions| questions == [0, 1]) => {
            None
        }
        None => Some(false),
    })
}

impl Decoder for Queries {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        let Some(whole) = framed(bytes) else { return Step::More };
        let size = whole.len() as u64 + 2;
        match Message::parse(whole) {
            Some(message) if message.status.is_some() == (side == Side::Response) => {
                _ = Queries::read(self, message, size, None, context)
            }
            // A transfer of a zone has the question only in its first message.
            _ if side == Side::Response => {}
            _ => return Step::Lost,
        }
        Step::Take(size)
    }

    fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        std::mem::take(&mut self.0).into_values().collect()
    }
}

/// Those of one socket, which may both ask and answer.
#[derive(Default)]
pub struct Datagrams {
    queries: Queries,
    /// How often records had been lost when it was last idle.
    losses_before: u64,
}

impl Datagrams {
    pub fn read(
        &mut self,
        head: &[u8],
        size: u64,
        sends: bool,
        peer: Option<String>,
        caller: &Caller,
        shared: &mut Shared,
    ) {
        let Some(message) = Message::parse(head) else { return };
        if self.queries.0.len() >= MOST_QUERIES {
            self.end(false, shared);
        }
        if self.is_idle() {
            self.losses_before = shared.losses;
        }
        let (is_server, mut ended) = (sends == message.status.is_some(), Vec::new());
        let context =
            &mut Context { caller, began: caller.began, is_server, shared, ended: &mut ended };
        let repeated = self.queries.read(message, size, peer, context);
        self.give_up(repeated, true, shared);
        for mut pending in ended {
            pending.end_at(caller.ended);
            shared.emit(pending);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queries.0.is_empty()
    }

    fn give_up(
        &self,
        queries: impl IntoIterator<Item = Pending>,
        has_failed: bool,
        shared: &mut Shared,
    ) {
        for mut pending in queries {
            pending.exchange.has_failed = has_failed && shared.losses == self.losses_before;
            shared.emit(pending);
        }
    }

    pub fn time_out(&mut self, now: Timestamp, shared: &mut Shared) {
        let late = self
            .queries
            .0
            .extract_if(.., |_, pending| now.nanos_since(pending.caller.began) > PATIENCE_NS);
        let late: Vec<_> = late.map(|(_, pending)| pending).collect();
        self.give_up(late, true, shared);
    }

    pub fn end(&mut self, has_failed: bool, shared: &mut Shared) {
        let all = self.queries.take_pending();
        self.give_up(all, has_failed, shared);
    }
}
