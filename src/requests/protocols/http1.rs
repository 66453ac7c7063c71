//! HTTP/1.0 and 1.1 (RFC 9112). Responses come in the order of their requests.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use httparse::{Header, Status};

use super::{Context, Decoder, Guess, LONGEST_TEXT, Pending, Side, Step, names};
use crate::model::Protocol;

const MOST_HEADERS: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Head,
    ChunkSize,
    /// At the line's end that follows a chunk.
    ChunkEnd,
    Trailer,
    UntilClose,
}

#[derive(Default)]
struct Http1 {
    /// By `Side`.
    places: [Place; 2],
    pending: VecDeque<Pending>,
}

pub fn recognise(bytes: &[u8]) -> Guess {
    const LONGEST_METHOD: usize = 20;
    let method = bytes
        .iter()
        .position(|&byte| !byte.is_ascii_uppercase() && byte != b'-')
        .unwrap_or(bytes.len());
    if method > LONGEST_METHOD || bytes.get(method).is_some_and(|&next| next != b' ' || method < 3)
    {
        return Guess::No;
    }
    let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    Guess::request::<Http1>(
        match httparse::Request::new(&mut []).parse_with_uninit_headers(bytes, &mut headers) {
            Ok(Status::Complete(_)) => Some(true),
            Ok(Status::Partial) => None,
            Err(_) => Some(false),
        },
    )
}

enum Body {
    Sized(u64),
    Chunked,
    Unsaid,
}

/// None where a length is no number.
fn body_of(headers: &[Header<'_>]) -> Option<Body> {
    let mut body = Body::Unsaid;
    for Header { name, value } in headers {
        if name.eq_ignore_ascii_case("transfer-encoding")
            && value.trim_ascii().to_ascii_lowercase().ends_with(b"chunked")
        {
            return Some(Body::Chunked);
        } else if name.eq_ignore_ascii_case("content-length") {
            body = Body::Sized(
                str::from_utf8(value).ok()?.trim().parse().ok().filter(|size| *size < 1 << 60)?,
            );
        }
    }
    Some(body)
}

impl Http1 {
    fn request(&mut self, bytes: &[u8], context: &mut Context<'_>) -> Option<Step> {
        let (mut headers, mut request) =
            ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Request::new(&mut []));
        let Status::Complete(head) = request.parse_with_uninit_headers(bytes, &mut headers).ok()?
        else {
            return Some(Step::More);
        };
        let mut size = head as u64;
        match body_of(request.headers)? {
            Body::Sized(more) => size += more,
            Body::Chunked => self.places[Side::Request as usize] = Place::ChunkSize,
            Body::Unsaid => {}
        }
        let name = names::of_http(request.method?.as_bytes(), request.path?.as_bytes());
        let mut pending = context.begin(Protocol::Http, name, size, || {
            bytes[..head.min(LONGEST_TEXT)].trim_ascii().into()
        });
        pending.exchange.version = Some(if request.version? == 0 { "1.0" } else { "1.1" }.into());
        self.pending.push_back(pending);
        Some(Step::Take(size))
    }

    fn response(&mut self, bytes: &[u8], context: &mut Context<'_>) -> Option<Step> {
        let (mut headers, mut response) =
            ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Response::new(&mut []));
        let parsed = httparse::ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, bytes, &mut headers);
        let Status::Complete(head) = parsed.ok()? else { return Some(Step::More) };
        let (exchange, code, mut size) =
            (&mut self.pending.front_mut()?.exchange, response.code?, head as u64);
        exchange.response_bytes += size;
        if code < 200 && code != 101 {
            return Some(Step::Take(size));
        }
        (exchange.code, exchange.has_failed) = (Some(code.into()), code >= 400);
        let is_tunnel = code == 101 || (code < 300 && exchange.name.starts_with("CONNECT "));
        let has_no_body =
            is_tunnel || code == 204 || code == 304 || exchange.name.starts_with("HEAD ");
        let place = &mut self.places[Side::Response as usize];
        match if has_no_body { Body::Sized(0) } else { body_of(response.headers)? } {
            Body::Sized(more) => {
                (exchange.response_bytes, size) = (exchange.response_bytes + more, size + more);
                context.end(self.pending.pop_front()?);
            }
            Body::Chunked => *place = Place::ChunkSize,
            Body::Unsaid => *place = Place::UntilClose,
        }
        Some(if is_tunnel { Step::Switch } else { Step::Take(size) })
    }

    /// Counts bytes of a body, with which it may be over.
    fn count(&mut self, side: Side, size: u64, next: Place, context: &mut Context<'_>) -> Step {
        self.places[side as usize] = next;
        if side == Side::Request {
            // The response may have come before the request's end.
            if let Some(last) = self.pending.back_mut() {
                last.exchange.request_bytes = last.exchange.request_bytes.saturating_add(size);
            }
        } else if let Some(mut first) = self.pending.pop_front() {
            first.exchange.response_bytes = first.exchange.response_bytes.saturating_add(size);
            if next == Place::Head { context.end(first) } else { self.pending.push_front(first) }
        }
        Step::Take(size)
    }
}

impl Decoder for Http1 {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        let line = || {
            memchr::memchr(b'\n', bytes)
                .map(|end| (end as u64 + 1, bytes[..end].trim_ascii().is_empty()))
        };
        let (size, next) = match self.places[side as usize] {
            Place::Head if side == Side::Request => {
                return self.request(bytes, context).unwrap_or(Step::Lost);
            }
            Place::Head => return self.response(bytes, context).unwrap_or(Step::Lost),
            Place::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Status::Complete((line, 0))) => (line as u64, Place::Trailer),
                Ok(Status::Complete((line, size))) => {
                    (size.saturating_add(line as u64), Place::ChunkEnd)
                }
                Ok(Status::Partial) => return Step::More,
                Err(_) => return Step::Lost,
            },
            Place::ChunkEnd => match line() {
                Some((size, true)) => (size, Place::ChunkSize),
                None if bytes == b"\r" => return Step::More,
                _ => return Step::Lost,
            },
            Place::Trailer => match line() {
                Some((size, is_empty)) => {
                    (size, if is_empty { Place::Head } else { Place::Trailer })
                }
                None => return Step::More,
            },
            Place::UntilClose => (bytes.len() as u64, Place::UntilClose),
        };
        self.count(side, size, next, context)
    }

    fn pass_over(
        &mut self,
        side: Side,
        size: u64,
        tail: &[u8],
        context: &mut Context<'_>,
    ) -> Option<bool> {
        // The last chunk may be written by itself.
        let is_last_chunk = tail.ends_with(b"\r\n0\r\n\r\n") || tail == b"0\r\n\r\n";
        let next = match self.places[side as usize] {
            Place::Head => return None,
            Place::UntilClose => Place::UntilClose,
            _ if is_last_chunk => Place::Head,
            _ => Place::ChunkSize,
        };
        self.count(side, size, next, context);
        Some(next == Place::Head)
    }

    fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        std::mem::take(&mut self.pending).into()
    }

    fn ends_with_connection(&self) -> bool {
        self.places[Side::Response as usize] == Place::UntilClose
    }
}
