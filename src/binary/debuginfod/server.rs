//! Requests to one debuginfod server, bounded in time and size.

use std::fmt;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::note;

/// A server must send this much within each `DEBUGINFOD_TIMEOUT`.
const LEAST_PROGRESS: u64 = 100 << 10;

pub enum Fault {
    /// The server does not know the build.
    Unknown,
    OfFile(String),
    /// Any other file would cost as much again.
    OfServer(String),
}

#[derive(Clone, Copy)]
struct Limits {
    stall: Duration,
    time: Duration,
    size: u64,
}

impl Limits {
    fn from_environment() -> Self {
        // elfutils reads 0 as no limit; here it leaves the default.
        let number = |name: &str, default: u64| {
            let text = std::env::var(name).unwrap_or_default();
            match text.trim().parse::<i64>() {
                Ok(number @ 1..) => number.unsigned_abs(),
                Err(_) if !text.trim().is_empty() => {
                    note(format_args!("{name} must be a whole number; using {default}"));
                    default
                }
                _ => default,
            }
        };
        let seconds =
            |name, default| Duration::from_secs(number(name, default).min(u32::MAX.into()));
        Self {
            stall: seconds("DEBUGINFOD_TIMEOUT", 10),
            time: seconds("DEBUGINFOD_MAXTIME", 120),
            size: number("DEBUGINFOD_MAXSIZE", 2 << 30),
        }
    }

    fn too_slow(&self) -> Fault {
        Fault::OfServer("it is too slow for DEBUGINFOD_TIMEOUT or DEBUGINFOD_MAXTIME".into())
    }

    fn too_large(&self) -> String {
        format!("it is over DEBUGINFOD_MAXSIZE, {} bytes", self.size)
    }

    fn fault(&self, error: ureq::Error) -> Fault {
        match error {
            ureq::Error::StatusCode(404) => Fault::Unknown,
            ureq::Error::StatusCode(code) => Fault::OfServer(format!("HTTP status {code}")),
            ureq::Error::Timeout(_) => self.too_slow(),
            ureq::Error::Io(error) => Fault::OfServer(error.to_string()),
            error => Fault::OfServer(error.to_string()),
        }
    }
}

pub struct Server {
    url: String,
    agent: ureq::Agent,
    limits: Limits,
}

impl Server {
    /// `urls` has spaces between them.
    pub fn list(urls: &str) -> Vec<Self> {
        let limits = Limits::from_environment();
        let agent = agent(limits);
        let server = |word: &str| {
            let scheme = if word.contains("://") { "" } else { "http://" };
            let url = format!("{scheme}{}", word.trim_end_matches('/'));
            Self { url, agent: agent.clone(), limits }
        };
        // Those words set elfutils's policy on signatures.
        urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(server).collect()
    }

    pub fn ask(&self, id: &str) -> Result<Answer, Fault> {
        // A name lookup that times out leaves a thread behind, which must take no signal of ours.
        let request = || {
            let _ = SigSet::all().thread_block();
            self.agent.get(format!("{}/buildid/{id}/debuginfo", self.url)).call()
        };
        let response = std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, request).ok()?.join().ok()
        });
        let response = response.ok_or_else(|| Fault::OfServer("cannot make the request".into()))?;
        let body = response.map_err(|error| self.limits.fault(error))?.into_body();
        match body.content_length() {
            Some(size) if size > self.limits.size => Err(Fault::OfFile(self.limits.too_large())),
            _ => Ok(Answer { body, limits: self.limits }),
        }
    }
}

/// Without any password.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.rsplit('@').next().unwrap_or_default())
    }
}

fn agent(limits: Limits) -> ureq::Agent {
    let trusted = rustls_native_certs::load_native_certs().certs;
    let trusted: Vec<_> = trusted.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    // It lacks post-quantum key exchange, but is far smaller and quicker to build than aws-lc.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider.into())
        .root_certs(RootCerts::new_with_certs(&trusted));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("rtrace/", env!("CARGO_PKG_VERSION")))
        .timeout_global(Some(limits.time))
        .timeout_resolve(Some(limits.stall))
        .timeout_connect(Some(limits.stall))
        .timeout_per_read(Some(limits.stall))
        .timeout_per_write(Some(limits.stall));
    config.build().into()
}

/// A file that a server has begun to send.
pub struct Answer {
    body: ureq::Body,
    limits: Limits,
}

impl Answer {
    pub fn copy_to(self, file: &mut impl Write) -> Result<(), Fault> {
        let (limits, mut reader) = (self.limits, self.body.into_reader());
        let (mut buffer, mut total) = (vec![0; 64 << 10], 0);
        let (mut checked_at, mut checked_total) = (Instant::now(), 0);
        loop {
            let count = match reader.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => return Err(limits.fault(error.into())),
            };
            total += count as u64;
            if total > limits.size {
                return Err(Fault::OfServer(limits.too_large()));
            } else if total - checked_total >= LEAST_PROGRESS {
                (checked_at, checked_total) = (Instant::now(), total);
            } else if checked_at.elapsed() > limits.stall {
                return Err(limits.too_slow());
            }
            file.write_all(&buffer[..count]).map_err(|error| Fault::OfFile(error.to_string()))?;
        }
    }
}
