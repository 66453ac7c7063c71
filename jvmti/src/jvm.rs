//! The few functions of the JVM Tool Interface that the agent calls, by their numbers in its
//! specification.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

/// A pointer to a table of functions, each of which takes that pointer first.
pub type Table = *const *const *const c_void;
pub type MethodId = *const c_void;

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Jvm(Table);

/// An address, and the index of the bytecode that it belongs to.
#[repr(C)]
pub struct Location {
    pub address: u64,
    pub bytecode: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct LineStart {
    pub bytecode: i64,
    pub line: i32,
}

pub struct Names {
    /// Of the class.
    pub signature: Vec<u8>,
    pub name: Vec<u8>,
    pub file: Option<Vec<u8>>,
}

/// Starts each of the records that HotSpot adds to a compiled method (jvmticmlr.h).
#[repr(C)]
pub struct RecordHeader {
    pub kind: i32,
    versions: [i32; 2],
    pub next: *const RecordHeader,
}

pub type OnMethod =
    unsafe extern "C" fn(Jvm, MethodId, i32, *const u8, i32, *const Location, *const RecordHeader);
pub type OnStub = unsafe extern "C" fn(Jvm, *const c_char, *const u8, i32);

const VERSION: i32 = 0x3001_0000;
const FIRST_EVENT: usize = 50;
const METHOD_LOAD: usize = 68;
const STUB_MADE: usize = 70;
/// The bits for source file names, line numbers and the events of compiled methods.
const CAPABILITIES: [u32; 4] = [1 << 11 | 1 << 12 | 1 << 27, 0, 0, 0];

/// Calls the function with a number, counted from one. None unless it succeeds.
macro_rules! call {
    ($table:expr, $number:expr $(, $argument:expr => $kind:ty)*) => {{
        let function = *(*$table).add($number - 1);
        let function = std::mem::transmute::<*const c_void, unsafe extern "C" fn(Table $(, $kind)*) -> i32>(function);
        (function($table $(, $argument)*) == 0).then_some(())
    }};
}

/// # Safety
/// `start` is NULL, or there are `count` items there for as long as the slice is used.
pub unsafe fn slice<'a, T>(start: *const T, count: i32) -> &'a [T] {
    match usize::try_from(count) {
        // SAFETY: the caller vouches for the items.
        Ok(count) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, count) },
        _ => &[],
    }
}

impl Jvm {
    /// # Safety
    /// `vm` is the JVM's `JavaVM`.
    pub unsafe fn of(vm: Table) -> Option<Self> {
        let mut table: Table = null();
        // SAFETY: this is GetEnv, with its own arguments.
        unsafe { call!(vm, 7, &raw mut table => *mut Table, VERSION => i32) }.map(|()| Self(table))
    }

    /// With `is_running`, also asks for the code that is there already.
    pub fn report_code(self, on_method: OnMethod, on_stub: OnStub, is_running: bool) -> Option<()> {
        let mut callbacks = [null::<c_void>(); STUB_MADE - FIRST_EVENT + 1];
        callbacks[METHOD_LOAD - FIRST_EVENT] = on_method as _;
        callbacks[STUB_MADE - FIRST_EVENT] = on_stub as _;
        // SAFETY: these are AddCapabilities, SetEventCallbacks, SetEventNotificationMode and
        // GenerateEvents, each with its own arguments. The JVM copies what they point to.
        unsafe {
            call!(self.0, 142, &CAPABILITIES => *const [u32; 4])?;
            call!(self.0, 122, callbacks.as_ptr() => *const *const c_void, size_of_val(&callbacks) as i32 => i32)?;
            for event in [STUB_MADE, METHOD_LOAD].map(|event| event as i32) {
                call!(self.0, 2, 1 => i32, event => i32, null() => *const c_void)?;
                if is_running {
                    call!(self.0, 123, event => i32)?;
                }
            }
        }
        Some(())
    }

    /// Copies and frees what the JVM allocated for us.
    ///
    /// # Safety
    /// `text` is a string that a function of the interface returned.
    unsafe fn take(self, text: *mut c_char) -> Vec<u8> {
        // SAFETY: the caller vouches for the string, and this is Deallocate.
        unsafe {
            let copy = CStr::from_ptr(text).to_bytes().to_vec();
            call!(self.0, 47, text => *mut c_char);
            copy
        }
    }

    /// # Safety
    /// Call only from a callback, with a method that it was given.
    pub unsafe fn names(self, method: MethodId) -> Option<Names> {
        type Text = *mut *mut c_char;
        let (mut class, mut text) = (null::<c_void>(), null_mut());
        // SAFETY: these are GetMethodDeclaringClass, GetClassSignature, GetMethodName and
        // GetSourceFileName. The JVM frees the class's reference when the callback returns.
        unsafe {
            call!(self.0, 65, method => MethodId, &raw mut class => *mut *const c_void)?;
            call!(self.0, 48, class => *const c_void, &raw mut text => Text, null_mut() => Text)?;
            let signature = self.take(text);
            call!(self.0, 64, method => MethodId, &raw mut text => Text, null_mut() => Text, null_mut() => Text)?;
            let name = self.take(text);
            let file = call!(self.0, 50, class => *const c_void, &raw mut text => Text)
                .map(|()| self.take(text));
            Some(Names { signature, name, file })
        }
    }

    /// # Safety
    /// As for `names`.
    pub unsafe fn lines(self, method: MethodId) -> Option<Vec<LineStart>> {
        let (mut count, mut table) = (0, null_mut());
        // SAFETY: these are GetLineNumberTable, and Deallocate for the table that it returned.
        unsafe {
            call!(self.0, 70, method => MethodId, &raw mut count => *mut i32, &raw mut table => *mut *mut LineStart)?;
            let lines = slice(table, count).to_vec();
            call!(self.0, 47, table => *mut LineStart);
            Some(lines)
        }
    }
}
