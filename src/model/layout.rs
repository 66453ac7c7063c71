//! Types that the BPF program shares with us. Each is declared once, here in Rust, and a test
//! writes the C header from these declarations.

/// Declares a structure with C's layout and no padding.
macro_rules! shared_struct {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* pub $field:ident: $kind:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $kind,)*
        }

        #[cfg(test)]
        impl $crate::model::in_c::InC for $name {
            fn declare(field: &str) -> String {
                format!("struct {} {field}", $crate::model::in_c::snake(stringify!($name)))
            }

            fn define() -> String {
                let fields = [$(<$kind as $crate::model::in_c::InC>::declare(stringify!($field))),*];
                format!("{}{{\n    {};\n}};\n", Self::declare(""), fields.join(";\n    "))
            }
        }
    )*};
}

/// Declares an enumeration of one byte. In C, `Op::End` is `OP_END`.
macro_rules! shared_enum {
    ($($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $number:literal,)*
    })*) => {$(
        $(#[$meta])*
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = $number,)*
        }

        impl TryFrom<u8> for $name {
            type Error = ();

            #[inline]
            fn try_from(number: u8) -> Result<Self, ()> {
                match number {
                    $($number => Ok(Self::$variant),)*
                    _ => Err(()),
                }
            }
        }

        #[cfg(test)]
        impl $crate::model::in_c::InC for $name {
            fn declare(field: &str) -> String {
                format!("u8 {field}")
            }

            fn define() -> String {
                let prefix = stringify!($name);
                $crate::model::in_c::constants(&[
                    $((&format!("{prefix}{}", stringify!($variant)), $number)),*
                ])
            }
        }
    )*};
}

pub(crate) use {shared_enum, shared_struct};

#[cfg(test)]
pub mod in_c {
    pub trait InC {
        fn declare(field: &str) -> String;

        fn define() -> String {
            String::new()
        }
    }

    macro_rules! integers {
        ($($kind:ty => $name:literal),*) => {$(
            impl InC for $kind {
                fn declare(field: &str) -> String {
                    format!("{} {field}", $name)
                }
            }
        )*};
    }
    integers!(u8 => "u8", u16 => "u16", u32 => "u32", u64 => "u64", i32 => "s32", i64 => "s64");

    impl<T: InC, const COUNT: usize> InC for [T; COUNT] {
        fn declare(field: &str) -> String {
            T::declare(&format!("{field}[{COUNT}]"))
        }
    }

    /// `SlotKind` as `slot_kind`.
    pub fn snake(name: &str) -> String {
        let letters = name.char_indices().flat_map(|(at, letter)| {
            let starts_word = at > 0 && letter.is_ascii_uppercase();
            starts_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
        });
        letters.collect()
    }

    pub fn constants(all: &[(&str, u64)]) -> String {
        let line = |(name, number): &(&str, u64)| {
            format!("    {} = {number},\n", snake(name).to_ascii_uppercase())
        };
        format!("enum {{\n{}}};\n", all.iter().map(line).collect::<String>())
    }
}
