//! Names for the numbers of tracepoints whose formats have none, from the kernel's headers.

use crate::abi::names::{net, process};
use crate::abi::{errno, signal};
use crate::model::{Field, Value};

/// `event` is without its group.
pub fn name_numbers(event: &str, fields: &mut [Field]) {
    for field in fields {
        let number = match field.value {
            Value::Int(number) => number,
            Value::Uint(number) => number as i64,
            _ => continue,
        };
        if let Some(name) = name(event, &field.name, number) {
            field.value = Value::Spelled(number, Box::new(Value::Name(name.into())));
        }
    }
}

fn name(event: &str, field: &str, number: i64) -> Option<String> {
    match (event, field) {
        ("cap_capable", "cap") => process::CAPABILITY.find(number as u64).map(Into::into),
        ("cap_capable", "ret") if number < 0 => {
            Some(format!("-{}", errno::describe(number.unsigned_abs() as u32).name))
        }
        ("signal_generate" | "signal_deliver", "sig") => {
            signal::name(number.try_into().ok()?).map(Into::into)
        }
        (_, "family")
            if ["tcp_", "sock_", "inet_", "neigh_"].iter().any(|it| event.starts_with(it)) =>
        {
            net::FAMILY.find(number as u64).map(Into::into)
        }
        _ => None,
    }
}
