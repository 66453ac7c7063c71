//! What `--summary-by` tells events apart by, and how many bytes one has moved.

use crate::model::{Description, Event, Outcome, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SummaryKey {
    Path,
    Folder,
    Peer,
    Errno,
    Comm,
    Stack,
    Request,
    Argument(String),
}

impl SummaryKey {
    pub const NAMED: [Self; 7] =
        [Self::Path, Self::Folder, Self::Peer, Self::Errno, Self::Comm, Self::Stack, Self::Request];

    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || !text.chars().all(|it| it.is_alphanumeric() || "_$".contains(it)) {
            return Err(
                "it must be path, folder, peer, errno, comm, stack, request or an argument's name"
                    .into(),
            );
        }
        let named = Self::NAMED.into_iter().find(|key| key.name() == text);
        Ok(named.unwrap_or_else(|| Self::Argument(text.into())))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Path => "path",
            Self::Folder => "folder",
            Self::Peer => "peer",
            Self::Errno => "errno",
            Self::Comm => "comm",
            Self::Stack => "stack",
            Self::Request => "request",
            Self::Argument(name) => name,
        }
    }

    /// None where the event has no such thing. A stack is no value, and is kept apart.
    pub(super) fn value(&self, event: &Event) -> Option<Value> {
        let argument = |name: &str| {
            event.args().iter().find(|field| field.name == name).map(|field| &field.value)
        };
        match self {
            Self::Request => Some(Value::text(event.request()?.name.as_bytes())),
            Self::Peer | Self::Argument(_) if event.request().is_some() => event
                .request()?
                .fields()
                .into_iter()
                .find(|field| field.name == self.name())
                .map(|field| field.value),
            Self::Path => path(event),
            Self::Folder => folder(event),
            Self::Peer => peer(event),
            Self::Errno => match &event.call()?.outcome {
                Outcome::Failed(errno) | Outcome::Interrupted(errno) => {
                    Some(Value::Name(errno.name.clone()))
                }
                _ => None,
            },
            Self::Stack => None,
            Self::Comm => Some(Value::text(event.comm.as_bytes())),
            Self::Argument(name) => argument(name).cloned(),
        }
    }
}

fn description(value: &Value) -> Option<&Description> {
    if let Value::Described(both) = value { Some(&both.1) } else { None }
}

fn result(event: &Event) -> Option<(i64, &Value)> {
    let Outcome::Returned { number, value, .. } = &event.call()?.outcome else { return None };
    Some((*number, value))
}

/// The file that was opened, or else the path that is named, or else the first descriptor's.
fn path(event: &Event) -> Option<Value> {
    const NAMES: [&str; 6] = ["path", "pathname", "filename", "file", "oldpath", "linkpath"];
    let of = |file: &Description| Value::text(&file.target);
    if let Some(opened) = result(event).and_then(|(_, value)| description(value)) {
        return Some(of(opened));
    }
    let file = event.args().iter().find_map(|field| description(&field.value));
    let named = event.args().iter().find_map(|field| match &field.value {
        Value::Bytes(path) if NAMES.contains(&&*field.name) => Some(path),
        _ => None,
    });
    match (named.filter(|path| !path.data.is_empty()), file) {
        (Some(path), Some(folder)) if folder.is_path && !path.data.starts_with(b"/") => {
            let folder = folder.target.strip_suffix(b"/").unwrap_or(&folder.target);
            Some(Value::bytes(&[folder, b"/", &path.data].concat(), path.truncated, path.style))
        }
        (Some(path), _) => Some(Value::Bytes(path.clone())),
        (None, file) => file.map(of),
    }
}

/// A pipe or a socket is in none.
fn folder(event: &Event) -> Option<Value> {
    let Value::Bytes(path) = path(event)? else { return None };
    let last_slash = path.data.iter().rposition(|&byte| byte == b'/')?;
    Some(Value::text(&path.data[..last_slash.max(1)]))
}

/// The address that a call sends or connects to, or else its socket's other end.
fn peer(event: &Event) -> Option<Value> {
    let is_local = matches!(event.name(), "bind" | "getsockname");
    let mut named = if is_local { &[] } else { event.args() }.iter();
    let named = named.find_map(|it| address(it.value.part("msg_name").unwrap_or(&it.value)));
    let values = result(event).map(|(_, value)| value).into_iter();
    let mut sockets = values.chain(event.args().iter().map(|it| &it.value)).filter_map(description);
    named.or_else(|| {
        let socket = sockets.find(|file| !file.is_path)?;
        let ends = str::from_utf8(&socket.target).ok()?.strip_suffix(']')?;
        let (own, other) = ends.split_once("->")?;
        let other = if own.starts_with("UNIX") { format!("UNIX:[{other}]") } else { other.into() };
        Some(Value::text(other.as_bytes()))
    })
}

/// A socket address, spelled as a connected socket's other end is.
fn address(value: &Value) -> Option<Value> {
    let Value::Struct(fields, _) = value else { return None };
    let plain = |ending: &str| {
        let mut value = &fields.iter().find(|field| field.name.ends_with(ending))?.value;
        loop {
            value = match value {
                Value::Macro(_, parts) => parts.iter().find(|it| !matches!(it, Value::Name(_)))?,
                Value::Written(inner, _) | Value::Commented(inner, _) => inner,
                _ => return Some(value),
            }
        }
    };
    if let Some(path) = plain("sun_path") {
        return Some(path.clone());
    }
    let (Value::Bytes(host), Value::Uint(port)) = (plain("_addr")?, plain("_port")?) else {
        return None;
    };
    let host = str::from_utf8(&host.data).ok()?.parse().ok()?;
    Some(Value::text(std::net::SocketAddr::new(host, *port as u16).to_string().as_bytes()))
}

/// None for what moves no data, or does not return how much.
pub(super) fn bytes_moved(event: &Event) -> Option<u64> {
    const MOVERS: &str = "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 \
        recv recvfrom recvmsg send sendto sendmsg sendfile sendfile64 splice tee vmsplice \
        copy_file_range";
    const OPERATIONS: [&str; 5] = ["READ", "WRITE", "SEND", "RECV", "SPLICE"];
    if let Some(request) = event.request() {
        return Some(request.request_bytes.saturating_add(request.response_bytes));
    }
    let name = &*event.call()?.name;
    let moves = match name.strip_prefix("IORING_OP_") {
        Some(operation) => OPERATIONS.iter().any(|start| operation.starts_with(start)),
        None => MOVERS.split(' ').any(|mover| mover == name),
    };
    moves.then(|| result(event).map_or(0, |(number, _)| number.max(0) as u64))
}
