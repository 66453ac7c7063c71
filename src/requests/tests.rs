//! Conversations that are written out from each protocol's specification.

use proptest::prelude::*;

use super::testing::{Moved, converse, converse_at_random};

type Conversation = (&'static [(bool, &'static [u8])], &'static [&'static str]);

const HTTP1: Conversation = (
    &[
        (true, b"HEAD /a HTTP/1.1\r\n\r\nPOST /b?k=v HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"),
        (false, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n"),
        (false, b"HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n13\r\nHTTP/1.1 200 OK\r\n\r\n\r\n0\r\nA: b\r\n\r\n"),
        (true, b"GET /c HTTP/1.0\r\n\r\n"),
        (false, b"HTTP/1.0 200 OK\r\n\r\nto the end"),
    ],
    &["HEAD /a 200", "POST /b?k=? 404", "GET /c 200"],
);

/// The second stream ends first, and by gRPC's trailer.
const HTTP2: Conversation = (
    &[
        (true, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x05\x01\x05\0\0\0\x01\x82\x44\x02/a\0\0\x01\x01\x01\0\0\0\x03\x83\0\0\x01\x09\x04\0\0\0\x03\xbe"),
        (false, b"\0\0\x01\x01\x04\0\0\0\x03\x88\0\0\x0f\x01\x05\0\0\0\x03\0\x0bgrpc-status\x015"),
        (false, b"\0\0\x01\x01\x04\0\0\0\x01\x8d\0\0\x02\0\x01\0\0\0\x01hi"),
    ],
    &["POST /a NOT_FOUND", "GET /a 404"],
);

const REDIS: Conversation = (
    &[
        (true, b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$4\r\n*1\r\n\r\n*2\r\n$7\r\nhgetall\r\n$1\r\nh\r\nPING\r\n"),
        (false, b"+OK\r\n>2\r\n+invalidate\r\n_\r\n%1\r\n$1\r\na\r\n*2\r\n:1\r\n$-1\r\n-NOAUTH secret\r\n"),
    ],
    &["SET OK", "HGETALL OK", "PING NOAUTH"],
);

/// The second execution is never run, since the first has failed.
const POSTGRES: Conversation = (
    &[
        (true, b"\0\0\0\x09\0\x03\0\0\0"),
        (false, b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I"),
        (true, b"P\0\0\0\x11s\0SELECT 7\0\0\0B\0\0\0\x0d\0s\0\0\0\0\0\0\0E\0\0\0\x09\0\0\0\0\0E\0\0\0\x09\0\0\0\0\0S\0\0\0\x04"),
        (false, b"1\0\0\0\x042\0\0\0\x04E\0\0\0\x0cC22012\0\0Z\0\0\0\x05I"),
        (true, b"Q\0\0\0\x0aBEGIN\0"),
        (false, b"C\0\0\0\x0aBEGIN\0Z\0\0\0\x05T"),
    ],
    &["SELECT ? 22012", "BEGIN OK"],
);

const MYSQL: Conversation = (
    &[
        (false, b"\x20\0\0\0\x0a8.0.1\0\x01\0\0\0abcdefgh\0\0\0\0\0\0\0\0\0\0\0\0\0"),
        (true, b"\x04\0\0\x01\0\x02\0\0"),
        (false, b"\x07\0\0\x02\0\0\0\x02\0\0\0"),
        (true, b"\x0b\0\0\0\x03\0\x01SELECT 1"),
        (false, b"\x01\0\0\x01\x01\x03\0\0\x02def\x05\0\0\x03\xfe\0\0\x02\0\x01\0\0\x04\0\x05\0\0\x05\xfe\0\0\x02\0"),
        (true, b"\x05\0\0\0\x16DO ?"),
        (false, b"\x0c\0\0\x01\0\x09\0\0\0\0\0\x01\0\0\0\0\x03\0\0\x02def"),
        (true, b"\x0a\0\0\0\x17\x09\0\0\0\0\x01\0\0\0"),
        (false, b"\x03\0\0\x01\xff\x7a\x04"),
    ],
    &["SELECT ? OK", "DO ? 1146"],
);

const DNS: Conversation = (
    &[
        (true, b"\0\x13\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01"),
        (false, b"\0\x13\0\x07\x81\x83\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01"),
    ],
    &["A a NXDOMAIN"],
);

const ALL: [Conversation; 6] = [HTTP1, HTTP2, REDIS, POSTGRES, MYSQL, DNS];

fn outcomes<'a>(may_be_midway: bool, calls: impl IntoIterator<Item = Moved<'a>>) -> Vec<String> {
    let found = converse(true, may_be_midway, calls);
    found.iter().map(|it| format!("{} {}", it.name, it.status().unwrap_or("?".into()))).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn how_the_bytes_are_cut_into_calls_changes_nothing(size in 3..200_usize, which in 0..ALL.len()) {
        let (calls, expected) = ALL[which];
        let cut = calls.iter().flat_map(|(sends, bytes)| bytes.chunks(size).map(|part| (*sends, part, 0)));
        assert_eq!(outcomes(false, cut), expected);
    }

    #[test]
    fn a_gap_costs_requests_and_statuses_but_makes_none_up(which in 0..ALL.len(), call: usize, kept: usize) {
        let (calls, expected) = ALL[which];
        let cut = calls.iter().enumerate().map(|(index, (sends, bytes))| {
            let kept = if index == call % calls.len() { kept % bytes.len() } else { bytes.len() };
            (*sends, &bytes[..kept], (bytes.len() - kept) as u64)
        });
        for found in outcomes(false, cut) {
            let is_true = |it: &&str| *it == found || found.strip_suffix('?').is_some_and(|name| it.starts_with(name));
            assert!(expected.iter().any(is_true) || found.starts_with("EXECUTE ?"), "{found}");
        }
    }

    #[test]
    fn damaged_bytes_do_no_harm(which in 0..ALL.len(), changes in prop::collection::vec(any::<(usize, u8)>(), 1..6)) {
        let framed = |(sends, bytes): &(bool, &[u8])| [&[u8::from(*sends), bytes.len() as u8], *bytes].concat();
        let mut bytes: Vec<_> = ALL[which].0.iter().flat_map(framed).collect();
        let size = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at % size] = byte);
        converse_at_random(&bytes);
    }
}

#[test]
fn a_body_is_passed_over_by_its_length() {
    let calls: [Moved<'_>; 4] = [
        (true, b"GET /large HTTP/1.1\r\n\r\n", 0),
        (false, b"HTTP/1.1 200 OK\r\nContent-Length: 5000000000\r\n\r\n", 5_000_000_000),
        (true, b"GET /next HTTP/1.1\r\n\r\n", 0),
        (false, b"HTTP/1.1 204 None\r\n\r\n", 0),
    ];
    assert_eq!(outcomes(false, calls), ["GET /large 200", "GET /next 204"]);
}

/// The first reply is that of a command from before the trace.
#[test]
fn a_pipeline_that_is_joined_midway_is_not_paired_out_of_step() {
    let calls: [Moved<'_>; 4] = [
        (true, b"*1\r\n$3\r\nGET\r\n", 0),
        (false, b"-ERR earlier\r\n", 0),
        (false, b"+OK\r\n", 0),
        (true, b"*1\r\n$4\r\nPING\r\n", 0),
    ];
    assert_eq!(
        outcomes(true, calls.into_iter().chain([(false, &b"+PONG\r\n"[..], 0)])),
        ["PING OK"]
    );
}
