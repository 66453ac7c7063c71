//! The requests of the console: its keyboard, its speaker and its fonts.

use super::noted;
use crate::abi::Command;
use crate::abi::constants::console::*;
use crate::abi::ioctl::DeviceNotation;
use crate::abi::short::*;
use crate::model::{Name, Names};

const CHARACTER: Type = noted(Width::Byte, DeviceNotation::Character);
const GLYPH: Type = noted(Width::Short, DeviceNotation::Glyph);
const LIGHTS: Type = flags_of(Width::Byte, &LEDS);
const LOCKS: Type = flags_of(Width::Byte, &LOCKS_AND_DEFAULTS);
/// The high half has those that a reset goes back to.
static LOCKS_AND_DEFAULTS: Names = Names(&[
    Name::plain("LED_SCR", 1),
    Name::plain("LED_NUM", 2),
    Name::plain("LED_CAP", 4),
    Name::plain("LED_SCR<<4", 1 << 4),
    Name::plain("LED_NUM<<4", 2 << 4),
    Name::plain("LED_CAP<<4", 4 << 4),
]);
const KEYBOARD_MODE: Type = Type::Int(Width::Int, Style::DecimalEnum(&KEYBOARD_MODES));
/// A glyph has room for 32 rows, whatever its height.
const ROWS: Formula = Formula::Times(&Formula::Field("charcount"), &Formula::Constant(32));
const GLYPHS: Count =
    Count::Computed(&Formula::Times(&ROWS, &Formula::Bytes(&Formula::Field("width"))));

macro_rules! accents {
    ($direction:expr, $name:ident: $accent:expr) => {
        Pointer($direction, &Struct(fields!(kb_cnt: UINT, $name: Inline(&List($direction, &Capped(&$accent, 256), Count::Field("kb_cnt"))))))
    };
}

macro_rules! font {
    ($glyphs:expr) => {
        Struct(fields!(charcount: U16, charheight: U16, chardata: $glyphs))
    };
}

/// A field that these operations on a font have no use for.
macro_rules! unless {
    ($($operation:ident)*: $kind:expr) => {
        Switch("op", &[$(($operation, Unused)),*], &$kind)
    };
}

structs! {
    KEY {
        kb_table: noted(Width::Byte, DeviceNotation::KeyTable), kb_index: U8,
        kb_value: noted(Width::Short, DeviceNotation::KeyValue),
    }
    FUNCTION_KEY { kb_func: noted(Width::Byte, DeviceNotation::FunctionKey), kb_string: Inline(&Text) }
    FUNCTION_TEXT { hidden: U8, kb_string: Inline(&Buffer(Out, Count::Fixed(512), Content::Terminated)) }
    ACCENT { diacr: CHARACTER, base: CHARACTER, result: CHARACTER }
    WIDE_ACCENT { diacr: HEX, base: HEX, result: HEX }
    KEY_CODE { scancode: HEX, keycode: HEX }
    FOUND_KEY_CODE { scancode: HEX, keycode: Changing(&HEX) }
    REPEAT { delay: INT, period: INT }
    FONT_OPERATION {
        op: one_of(&FONT_OPERATIONS), flags: unless!(KD_FONT_OP_SET_DEFAULT KD_FONT_OP_COPY: flags(&FONT_FLAGS)),
        width: unless!(KD_FONT_OP_COPY: UINT), height: UINT, charcount: unless!(KD_FONT_OP_SET_DEFAULT KD_FONT_OP_COPY: UINT),
        data: Switch("op", &[
            (KD_FONT_OP_SET, Buffer(In, GLYPHS, Content::Binary)), (KD_FONT_OP_SET_DEFAULT, Text), (KD_FONT_OP_COPY, Unused),
        ], &ADDRESS),
    }
    FONT_OUTCOME {
        op: UINT, hidden: UINT, width: unless!(KD_FONT_OP_SET KD_FONT_OP_COPY: UINT),
        height: unless!(KD_FONT_OP_SET KD_FONT_OP_COPY: UINT),
        charcount: unless!(KD_FONT_OP_SET KD_FONT_OP_SET_DEFAULT KD_FONT_OP_COPY: UINT),
        data: Switch("op", &[
            (KD_FONT_OP_GET, Buffer(Out, GLYPHS, Content::Binary)), (KD_FONT_OP_SET, Unused), (KD_FONT_OP_SET_DEFAULT, Unused),
            (KD_FONT_OP_COPY, Unused),
        ], &ADDRESS),
    }
    GLYPH_CODE { unicode: HEX16, fontpos: HEX16 }
    NEW_CODES { entry_ct: U16, entries: List(In, &GLYPH_CODE, Count::Field("entry_ct")) }
    CODES { entry_ct: Changing(&U16), entries: List(Out, &GLYPH_CODE, Count::Field("entry_ct")) }
    HASHING { advised_hashsize: U16, advised_hashstep: U16, advised_hashlevel: U16 }
}

pub const REQUESTS: &[Command] = commands! {
    KIOCSOUND (period: noted(Width::Long, DeviceNotation::Period));
    KDMKTONE (tone: noted(Width::Int, DeviceNotation::Tone));
    KDADDIO | KDDELIO (port: noted(Width::Long, DeviceNotation::Port));
    KDENABIO | KDDISABIO | KDMAPDISP | KDUNMAPDISP | PIO_FONTRESET ();
    KDGETMODE (mode: output(&one_of(&SCREEN_MODES)));
    KDSETMODE (mode: one_of(&SCREEN_MODES));
    KDSIGACCEPT (signal: Type::Int(Width::Long, Style::Signal));

    KDGETLED (lights: output(&LIGHTS));
    KDSETLED (lights: LIGHTS);
    KDGKBLED (locks: output(&LOCKS));
    KDSKBLED (locks: LOCKS);
    KDGKBTYPE (kind: output(&enum_of(Width::Byte, &KEYBOARDS)));
    KDGKBMODE (mode: output(&KEYBOARD_MODE));
    KDSKBMODE (mode: KEYBOARD_MODE);
    KDGKBMETA (mode: output(&one_of(&META_MODES)));
    KDSKBMETA (mode: one_of(&META_MODES));
    KDGKBENT (key: continued!(only!(KEY; kb_table kb_index), only!(KEY; kb_value)));
    KDSKBENT (key: input(&KEY));
    KDGKBSENT (key: continued!(only!(FUNCTION_KEY; kb_func), FUNCTION_TEXT));
    KDSKBSENT (key: input(&FUNCTION_KEY));
    KDGKBDIACR (accents: accents!(Out, kbdiacr: ACCENT));
    KDSKBDIACR (accents: accents!(In, kbdiacr: ACCENT));
    KDGKBDIACRUC (accents: accents!(Out, kbdiacruc: WIDE_ACCENT));
    KDSKBDIACRUC (accents: accents!(In, kbdiacruc: WIDE_ACCENT));
    KDGETKEYCODE (code: input(&FOUND_KEY_CODE));
    KDSETKEYCODE (code: input(&KEY_CODE));
    KDKBDREP (repeat: exchange!(REPEAT, REPEAT));

    GIO_FONT (glyphs: Buffer(Out, Count::Fixed(8192), Content::Binary));
    PIO_FONT (glyphs: Buffer(In, Count::Fixed(8192), Content::Binary));
    GIO_FONTX (font: exchange!(font!(ADDRESS), font!(Buffer(Out, Count::Computed(&ROWS), Content::Binary))));
    PIO_FONTX (font: input(&font!(Buffer(In, Count::Computed(&ROWS), Content::Binary))));
    KDFONTOP (operation: exchange!(FONT_OPERATION, only!(FONT_OUTCOME; width height charcount data)));
    GIO_CMAP (colours: Buffer(Out, Count::Fixed(48), Content::Binary));
    PIO_CMAP (colours: Buffer(In, Count::Fixed(48), Content::Binary));
    GIO_SCRNMAP (map: Buffer(Out, Count::Fixed(256), Content::Binary));
    PIO_SCRNMAP (map: Buffer(In, Count::Fixed(256), Content::Binary));
    GIO_UNISCRNMAP (map: List(Out, &GLYPH, Count::Fixed(256)));
    PIO_UNISCRNMAP (map: List(In, &GLYPH, Count::Fixed(256)));
    GIO_UNIMAP (codes: input(&CODES));
    PIO_UNIMAP (codes: input(&NEW_CODES));
    PIO_UNIMAPCLR (hashing: input(&HASHING));
};
