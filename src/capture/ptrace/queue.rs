//! The records on their way from the thread that traces to the process that decodes them.
//!
//! They cross a pipe in frames, each a size, a time, and the records up to that time.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};

use crate::model::{Clock, Record, Timestamp};

/// Nobody is woken for a record, so this is how late one can be.
const TICK: Duration = Duration::from_millis(20);
/// The holder has twice this, with the frame that is being sent.
const MOST_BYTES: usize = 512 << 10;
const LONGEST_WAIT_FOR_DECODING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    records: Vec<u8>,
    closed: bool,
    /// The tracing thread waits until all that it has queued is decoded.
    is_awaited: bool,
}

/// postcard's own ways to add to a vector take each byte through a slice.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [only] => self.0.push(*only),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room, unless `stop` is set.
    pub fn push(&self, record: &Record<'_>, stop: &AtomicBool) {
        let mut state = self.lock();
        while state.records.len() >= MOST_BYTES && !stop.load(Ordering::Acquire) {
            self.changed.notify_all();
            state =
                self.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        postcard::serialize_with_flavor(record, Appender(&mut state.records))
            .expect("only a sample cannot be encoded");
    }

    pub fn await_decoding(&self) {
        let mut state = self.lock();
        state.is_awaited = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, LONGEST_WAIT_FOR_DECODING, |it| it.is_awaited));
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_all();
    }

    /// Sends a frame at each tick, until the queue is closed or its reader has gone.
    pub fn send_all(&self, mut pipe: PipeWriter, clock: Clock) -> io::Result<()> {
        // Each time that the pipe fills, two threads must take turns.
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(MOST_BYTES as i32));
        let mut records = Vec::new();
        loop {
            let waited = self.changed.wait_timeout_while(self.lock(), TICK, |state| {
                !state.closed && !state.is_awaited && state.records.len() < MOST_BYTES
            });
            let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
            records.clear();
            std::mem::swap(&mut records, &mut state.records);
            let (is_last, is_awaited) = (state.closed, state.is_awaited);
            let header = [records.len() as u64, clock.now().0];
            drop(state);
            self.changed.notify_all();
            pipe.write_all(bytemuck::bytes_of(&header))?;
            pipe.write_all(&records)?;
            if is_last {
                return Ok(());
            } else if is_awaited {
                // The reader takes this empty frame only when it has finished with the last one.
                pipe.write_all(bytemuck::bytes_of(&[0, header[1]]))?;
                await_emptiness(&pipe);
                self.lock().is_awaited = false;
                self.changed.notify_all();
            }
        }
    }
}

fn await_emptiness(pipe: &PipeWriter) {
    let (began, mut unread) = (Instant::now(), 0);
    // SAFETY: the request writes one int.
    while unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut unread) } == 0
        && unread > 0
        && began.elapsed() < LONGEST_WAIT_FOR_DECODING
    {
        std::thread::sleep(began.elapsed() / 8);
    }
}

/// Passes on the next frame's records, and returns its time. None after the last.
pub fn receive(pipe: &mut PipeReader, mut each: impl FnMut(&Record<'_>)) -> Option<Timestamp> {
    let mut header = [0_u64; 2];
    pipe.read_exact(bytemuck::bytes_of_mut(&mut header)).ok()?;
    let mut records = vec![0; header[0] as usize];
    pipe.read_exact(&mut records).ok()?;
    let mut rest = &records[..];
    while let Ok((record, after)) = postcard::take_from_bytes(rest) {
        each(&record);
        rest = after;
    }
    Some(Timestamp(header[1]))
}
