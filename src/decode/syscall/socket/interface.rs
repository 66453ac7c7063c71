//! The names of network interfaces.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::model::Value;

/// Interfaces come, go and are renamed, so a name is soon asked for again.
const REMEMBERED_FOR: Duration = Duration::from_millis(5);

type NamesByIndex = FxHashMap<u32, Option<Vec<u8>>>;

thread_local! {
    static NAMES: RefCell<(Instant, NamesByIndex)> = RefCell::new((Instant::now(), NamesByIndex::default()));
}

/// An interface's index, with the name that it has in rtrace's own network namespace.
pub fn interface(index: u32) -> Value {
    if index == 0 {
        return Value::Uint(0);
    }
    NAMES.with_borrow_mut(|(since, names)| {
        if since.elapsed() > REMEMBERED_FOR {
            names.clear();
            *since = Instant::now();
        }
        let look_up = || nix::net::if_::if_indextoname(index).ok().map(|name| name.into_bytes());
        match names.entry(index).or_insert_with(look_up) {
            Some(name) if !name.is_empty() => {
                Value::Macro("if_nametoindex", vec![Value::text(name)])
            }
            _ => Value::Uint(index.into()),
        }
    })
}
