//! The notation that the tables are written in.

/// Defines tables of names. `NAME` takes its value from the constant of that name in scope,
/// `NAME = 4` states it, and `NAME in MASK` names one value of a field several bits wide. A text after
/// the table's name is what stands before `???` for a value without a name.
macro_rules! names {
    ($($table:ident $($label:literal)?: [$($name:ident $(= $value:literal)? $(in $mask:expr)?),* $(,)?];)*) => {$(
        // A constant can be borrowed within other constants, and the static keeps its names in one place.
        pub const $table: $crate::model::Names = {
            static SHARED: $crate::model::Names = $crate::model::Names(&[$($crate::model::Name::label($label),)? $(
                names!(@name stringify!($name), names!(@value $name $($value)?) $(, $mask)?)
            ),*]);
            $crate::model::Names(SHARED.0)
        };
    )*};
    (@value $name:ident) => { $name as u32 as u64 };
    (@value $name:ident $value:literal) => { $value };
    (@name $text:expr, $value:expr) => { $crate::model::Name::plain($text, $value) };
    (@name $text:expr, $value:expr, $mask:expr) => {
        $crate::model::Name { text: $text, value: $value, mask: $mask as u64 }
    };
}

/// A table of flags whose constants are the numbers of their bits.
macro_rules! bit_names {
    ($label:literal: $($name:ident = $bit:literal),*) => {
        $crate::model::Names(&[
            $crate::model::Name::label($label),
            $($crate::model::Name::plain(concat!("1<<", stringify!($name)), 1 << $bit)),*
        ])
    };
}

/// A list of `name: TYPE`.
macro_rules! fields {
    ($($name:tt: $type:expr),* $(,)?) => {
        &[$($crate::abi::Member { name: $crate::abi::member_name(stringify!($name)), kind: $type }),*]
    };
}

/// Defines structures, laid out by C's rules. A field whose name starts with `hidden` takes up
/// room but is not shown; one whose name starts with `omitted` is shown as `...`.
macro_rules! structs {
    ($($name:ident { $($members:tt)* })*) => {$(
        pub const $name: $crate::abi::Type = $crate::abi::Type::Struct(fields!($($members)*));
    )*};
}

/// Rows of the call table: `name [CLASSES] (argument: TYPE, ...) -> RESULT => COMMANDS;`.
macro_rules! calls {
    ($($name:ident [$($class:ident)*] ($($args:tt)*) $(-> $result:expr)? $(=> $commands:expr)?;)*) => {
        &[$($crate::abi::Call {
            name: $crate::abi::member_name(stringify!($name)),
            classes: $crate::abi::Classes::NONE$(.with($crate::abi::Classes::$class))*,
            args: fields!($($args)*),
            result: calls!(@or $crate::abi::Returns::Number $(, $result)?),
            commands: calls!(@or None $(, Some(&$commands))?),
        }),*]
    };
    (@or $default:expr) => { $default };
    (@or $default:expr, $given:expr) => { $given };
}

/// The commands of a call such as fcntl: `NAME | NAME (argument: TYPE, ...) -> RESULT;`, with the
/// arguments that follow the command.
macro_rules! commands {
    ($($($name:ident $(= $value:literal)?)|+ ($($args:tt)*) $(-> $result:expr)?;)*) => {
        &[$($crate::abi::Command {
            names: $crate::model::Names(&[$(
                $crate::model::Name::plain(stringify!($name), names!(@value $name $($value)?))
            ),+]),
            args: fields!($($args)*),
            result: calls!(@or $crate::abi::Returns::Number $(, $result)?),
        }),*]
    };
}

/// A structure that is shown in two parts: what was given, and what the call has left.
macro_rules! staged {
    ($given:expr, $answer:expr, $direction:expr, $joint:expr) => {
        Type::Ioctl($crate::abi::ioctl::Argument::Staged(&$crate::abi::ioctl::Stages {
            given: $given,
            answer: $answer,
            direction: $direction,
            joint: {
                use $crate::abi::ioctl::Joint::*;
                $joint
            },
        }))
    };
}

/// These fields of a structure, in this order.
macro_rules! only {
    ($whole:expr; $($name:tt)*) => {
        Only(&$whole, &[$($crate::abi::member_name(stringify!($name))),*])
    };
}
