//! A function, as all its closures share it: its name, its script and its bytecode.

use super::heap::{Heap, Object};
use super::layout::FUNCTION_DATA;
use super::tables::{self, Position};

impl Heap<'_> {
    /// The function of the closure that a word on the stack pointed to. A young closure soon moves,
    /// and another may take its place, so the answer needs a check against the frame.
    pub fn function_of_closure(self, word: u64) -> Option<Object> {
        let (closure, [first, last]) = (self.wherever_moved(word)?, self.layout.types.closures);
        self.type_of(closure).filter(|found| (first..=last).contains(found))?;
        self.field(closure, self.layout.closure_function, self.layout.types.function)
    }

    /// None for a function that is built in.
    pub fn script_of(self, function: Object) -> Option<Object> {
        const DEBUGGED_SCRIPT: u64 = 24;
        let (types, found) =
            (&self.layout.types, self.pointer(function, self.layout.function_script)?);
        match self.expect(found, types.debug_info) {
            Some(debugged) => self.field(debugged, DEBUGGED_SCRIPT, types.script),
            None => self.expect(found, types.script),
        }
    }

    pub fn bytecode_of(self, function: Object) -> Option<Object> {
        self.bytecode_behind(function, FUNCTION_DATA)
    }

    /// Baseline code and a profiler's data can each stand in for the bytecode, and then lead to it.
    pub fn bytecode_behind(self, owner: Object, field: u64) -> Option<Object> {
        const INTERPRETED_BYTECODE: u64 = 8;
        let (types, mut found) = (&self.layout.types, self.pointer(owner, field)?);
        for (kind, field) in [
            (types.code, self.layout.version.code_data),
            (types.interpreter_data, INTERPRETED_BYTECODE),
        ] {
            if self.type_of(found)? == kind {
                found = self.pointer(found, field)?;
            }
        }
        self.expect(found, types.bytecode)
    }

    pub fn position_in(self, bytecode: Object, offset: i64) -> Option<Position> {
        let table = self.pointer(bytecode, self.layout.version.bytecode_positions)?;
        tables::position_at(&self.bytes(table)?, offset)
    }

    /// Its own name, or else the one that V8 has inferred from what it was assigned to.
    pub fn name_of(self, function: Object) -> Option<Vec<u8>> {
        let holder = Object::tagged(self.memory.word(function.0, self.layout.function_name)?);
        let names = match holder.and_then(|it| self.expect(it, self.layout.types.scope)) {
            Some(scope) => self.names_in(scope)?,
            None => [holder, None],
        };
        for name in names.into_iter().flatten() {
            if self.type_of(name)? != self.layout.types.oddball && self.string_length(name)? > 0 {
                return self.text(name);
            }
        }
        Some(b"<anonymous>".into())
    }

    /// Both follow the scope's variables, if its flags say that they are there.
    fn names_in(self, scope: Object) -> Option<[Option<Object>; 2]> {
        const VARIABLE_COUNT: u64 = 24;
        /// From so many on, the variables' names are in one table of their own.
        const MANY: u64 = 75;
        let version = &self.layout.version;
        let flags = self.memory.number(scope.0, version.scope_flags, 4)?;
        let count = u64::try_from(self.integer(scope, VARIABLE_COUNT)?).ok()?;
        let is_module = Some(flags & 15) == version.module_scope;
        let (saves_class, has_name, has_inferred) =
            (flags >> 10 & 1, flags >> 12 & 3, flags >> 14 & 1);
        let before =
            u64::from(is_module) + if count < MANY { count } else { 1 } + count + saves_class;
        let own = version.scope_variables + 8 * before;
        let inferred = if has_name == 0 { own } else { own + 16 };
        let name = |flag, field| {
            Some(if flag == 0 { None } else { Object::tagged(self.memory.word(scope.0, field)?) })
        };
        Some([name(has_name, own)?, name(has_inferred, inferred)?])
    }
}
