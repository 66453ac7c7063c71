//! Saying why a probe shows `?`, once for each reason.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::error::note;
use crate::model::{Event, Kind, Reason, Value};

/// A glob can have thousands of probes, and JSON has the reason beside each value.
const MOST_NOTES: usize = 50;

#[derive(Default)]
pub struct Explained {
    said: FxHashSet<(Arc<str>, Reason)>,
    notes: usize,
}

fn reasons(value: &Value, each: &mut impl FnMut(Reason)) {
    match value {
        Value::Int(_) | Value::Uint(_) | Value::Address(_) | Value::Bytes(_) => {}
        Value::Unknown(Reason::NotRecorded) => {}
        Value::Unknown(reason) => each(*reason),
        _ => value.parts().for_each(|part| reasons(part, each)),
    }
}

impl Explained {
    pub fn explain(&mut self, event: &Event) {
        let (Some(probe), ..=MOST_NOTES) = (event.probe(), self.notes) else { return };
        let returned = if let Kind::Return(returned) = &event.kind { Some(returned) } else { None };
        let fields = probe.args.iter().chain(returned.iter().flat_map(|found| &found.after));
        let result =
            returned.and_then(|found| found.value.as_ref()).map(|value| ("the result", value));
        let mut new = Vec::<(Reason, Vec<&str>)>::new();
        for (name, value) in fields.map(|field| (&*field.name, &field.value)).chain(result) {
            reasons(
                value,
                &mut |reason| match new.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, names)) => names.extend((names.last() != Some(&name)).then_some(name)),
                    None => new.extend(
                        self.said
                            .insert((probe.name.clone(), reason))
                            .then(|| (reason, vec![name])),
                    ),
                },
            );
        }
        if new.is_empty() {
            return;
        }
        self.notes += 1;
        let parts: Vec<_> = new
            .iter()
            .map(|(reason, names)| format!("? in {}, since {}", names.join(" and "), reason.text()))
            .collect();
        if self.notes <= MOST_NOTES {
            note(format_args!("{} shows {}", probe.name, parts.join(". It shows ")));
        } else {
            note("more probes show ?; --format json gives the reason for each");
        }
    }
}
