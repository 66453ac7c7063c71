//! A request and its response, and the slots that carry a connection's bytes until they are read as one.

use super::{Field, Slot, SlotKind, Value, shared_enum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub enum Protocol {
    Http = 0,
    Dns = 1,
    Postgres = 2,
    Mysql = 3,
    Redis = 4,
}

/// Recordings store these tags.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Exchange {
    #[prost(enumeration = "Protocol", tag = "1")]
    pub protocol: i32,
    #[prost(bool, tag = "2")]
    pub is_server: bool,
    /// It holds no value that could be a secret.
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, optional, tag = "4")]
    pub peer: Option<String>,
    /// The status is one of these two. It has neither where no response was seen.
    #[prost(uint32, optional, tag = "5")]
    pub code: Option<u32>,
    #[prost(string, optional, tag = "6")]
    pub word: Option<String>,
    #[prost(bool, tag = "7")]
    pub has_failed: bool,
    #[prost(bool, tag = "8")]
    pub is_tls: bool,
    #[prost(uint64, optional, tag = "9")]
    pub duration: Option<u64>,
    #[prost(uint64, tag = "10")]
    pub request_bytes: u64,
    #[prost(uint64, tag = "11")]
    pub response_bytes: u64,
    /// Of HTTP.
    #[prost(string, optional, tag = "12")]
    pub version: Option<String>,
    /// The whole query or the headers, where those are asked for.
    #[prost(bytes = "vec", optional, tag = "13")]
    pub text: Option<Vec<u8>>,
    /// Of DNS.
    #[prost(string, repeated, tag = "14")]
    pub answers: Vec<String>,
    /// Tells a server's from all others of the trace.
    #[prost(uint64, tag = "15")]
    pub id: u64,
    /// That of the request which its thread was serving.
    #[prost(uint64, optional, tag = "16")]
    pub parent: Option<u64>,
    /// How many nanoseconds before its record it began.
    #[prost(uint64, tag = "17")]
    pub age: u64,
}

impl Protocol {
    pub fn label(self) -> &'static str {
        ["http", "dns", "postgres", "mysql", "redis"][self as usize]
    }
}

impl Exchange {
    pub fn role(&self) -> &'static str {
        if self.is_server { "server" } else { "client" }
    }

    pub fn status(&self) -> Option<String> {
        self.word.clone().or(self.code.map(|code| code.to_string()))
    }

    /// What is known of it, beside its name, for the formats that have no keys of their own for that.
    pub fn fields(&self) -> Vec<Field> {
        let [status, text] = [self.status().map(String::into_bytes), self.text.clone()];
        let answers = (!self.answers.is_empty()).then(|| self.answers.join(", ").into_bytes());
        let texts = [
            ("protocol", Some(self.protocol().label().into())),
            ("role", Some(self.role().into())),
            ("peer", self.peer.clone().map(String::into_bytes)),
            ("status", status),
            ("answers", answers),
            ("text", text),
        ];
        texts
            .into_iter()
            .filter_map(|(name, text)| Some(Field::new(name, Value::text(&text?))))
            .collect()
    }

    /// What the traced end has sent, and what it has received.
    pub fn bytes_out_and_in(&self) -> [u64; 2] {
        if self.is_server {
            [self.response_bytes, self.request_bytes]
        } else {
            [self.request_bytes, self.response_bytes]
        }
    }
}

shared_enum! {
    /// The tag of a slot of the kind `Traffic`. No recording has any.
    pub enum TrafficTag {
        /// Its bytes are a `Descriptor`.
        Socket = 0,
        /// These two start a transfer. The high half of the address counts the connection's transfers
        /// in that direction, or is zero where none can be lost.
        Received = 1,
        Sent = 2,
        /// The address of a TLS library's connection.
        Session = 3,
        /// Starts one of several datagrams.
        Message = 4,
        /// Its bytes are a socket address.
        Peer = 5,
        /// Starts a buffer, and is its size.
        Size = 6,
        /// The start of that buffer, and then its end if the start is not all.
        Head = 7,
        Tail = 8,
        Goroutine = 9,
        /// The session has been freed.
        Freed = 10,
        /// The session at this address has taken the one that was freed.
        Moved = 11,
    }
}

impl Slot<'_> {
    pub fn traffic_tag(&self) -> Option<TrafficTag> {
        if self.kind == SlotKind::Traffic { (self.tag as u8).try_into().ok() } else { None }
    }
}
