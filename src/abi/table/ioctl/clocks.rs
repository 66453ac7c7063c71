//! The requests of PTP clocks. Their second versions insist that reserved room is zero.

use super::noted;
use crate::abi::Command;
use crate::abi::constants::devices::*;
use crate::abi::ioctl::{DeviceNotation, DeviceShape};
use crate::abi::layouts::CLOCK_TIME;
use crate::abi::short::*;

const MOMENT: Type = Custom(Shape::Device(DeviceShape::Moment), 16, 16);
const SAMPLES: Formula = Formula::AtMost(&Formula::Field("n_samples"), 25);
/// The system's clock is read before each sample, and after the last.
const READINGS: Formula = Formula::Plus(&Formula::Times(&SAMPLES, &Formula::Constant(2)), 1);

structs! {
    CAPABILITIES {
        max_adj: INT, n_alarm: INT, n_ext_ts: INT, n_per_out: INT, pps: INT, n_pins: INT, cross_timestamping: INT,
        adjust_phase: INT, max_phase_adj: noted(Width::Int, DeviceNotation::Nanoseconds), rsv: reserved!(11),
    }
    STAMPING { index: UINT, flags: flags(&STAMP_FLAGS), rsv: reserved!(2) }
    PULSES {
        start: Either(Selector::Field("flags", PTP_PEROUT_PHASE), &Struct(fields!(phase: CLOCK_TIME)), &MOMENT),
        period: CLOCK_TIME, index: UINT, flags: flags(&PULSE_FLAGS),
        rsv: Either(Selector::Field("flags", PTP_PEROUT_DUTY_CYCLE), &Struct(fields!(on: CLOCK_TIME)), &reserved!(4)),
    }
    OFFSET {
        n_samples: UINT, rsv: reserved!(3), ts: Inline(&List(Out, &MOMENT, Count::Computed(&READINGS))),
        hidden: Array(&MOMENT, 51),
    }
    EXTENDED_OFFSET {
        n_samples: UINT, clockid: CLOCK_ID, rsv: reserved!(2),
        ts: Inline(&List(Out, &Array(&MOMENT, 3), Count::Computed(&SAMPLES))), hidden: Array(&MOMENT, 75),
    }
    PRECISE_OFFSET { device: MOMENT, sys_realtime: MOMENT, sys_monoraw: CLOCK_TIME, rsv: reserved!(4) }
    PIN { name: Chars(64), index: UINT, func: one_of(&PIN_FUNCTIONS), chan: UINT, rsv: reserved!(5) }
}

pub const REQUESTS: &[Command] = commands! {
    PTP_CLOCK_GETCAPS | PTP_CLOCK_GETCAPS2 (caps: output(&CAPABILITIES));
    PTP_EXTTS_REQUEST (request: input(&only!(STAMPING; index flags)));
    PTP_EXTTS_REQUEST2 (request: input(&STAMPING));
    PTP_PEROUT_REQUEST (request: input(&only!(PULSES; start phase period index flags on)));
    PTP_PEROUT_REQUEST2 (request: input(&PULSES));
    PTP_ENABLE_PPS | PTP_ENABLE_PPS2 (enable: HEX_LONG);
    PTP_SYS_OFFSET | PTP_SYS_OFFSET2 (offset: continued!(only!(OFFSET; n_samples rsv), only!(OFFSET; ts)));
    PTP_SYS_OFFSET_EXTENDED | PTP_SYS_OFFSET_EXTENDED2 | PTP_SYS_OFFSET_EXTENDED_CYCLES
        (offset: continued!(only!(EXTENDED_OFFSET; n_samples clockid rsv), only!(EXTENDED_OFFSET; ts)));
    PTP_SYS_OFFSET_PRECISE | PTP_SYS_OFFSET_PRECISE2 | PTP_SYS_OFFSET_PRECISE_CYCLES (offset: output(&PRECISE_OFFSET));
    PTP_PIN_GETFUNC (pin: continued!(only!(PIN; index), only!(PIN; name func chan)));
    PTP_PIN_GETFUNC2 (pin: continued!(only!(PIN; index rsv), only!(PIN; name func chan)));
    PTP_PIN_SETFUNC (pin: input(&only!(PIN; index func chan)));
    PTP_PIN_SETFUNC2 (pin: input(&only!(PIN; index func chan rsv)));
};
