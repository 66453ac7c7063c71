//! The requests of video devices.

use super::noted;
use crate::abi::Command;
use crate::abi::constants::video::*;
use crate::abi::ioctl::{DeviceNotation, DeviceShape};
use crate::abi::short::*;
use crate::abi::table::file::OPEN_FLAGS;

const KIND: Type = one_of(&BUFFER_TYPES);
const MEMORY: Type = one_of(&MEMORY_TYPES);
const FIELD: Type = one_of(&FIELDS);
const NAME: Type = Chars(32);
const CODE: Type = noted(Width::Int, DeviceNotation::FourCharacters);
const FRACTION: Type = Custom(Shape::Device(DeviceShape::Fraction), 8, 8);
const CONTROL_ID: Type = noted(Width::Int, DeviceNotation::ControlId);
const NEXT: u64 = 0xc000_0000;
const SOUGHT_ID: Type = Changing(&Type::Int(
    Width::Int,
    Style::Joined(&[
        Part::IfSet(NEXT, Style::Flags(&SEARCH_FLAGS)),
        Part::Always(!NEXT, Style::Special(Notation::Device(DeviceNotation::ControlId))),
    ]),
));
const BUFFER_STATE: Type = Type::Int(
    Width::Int,
    Style::Joined(&[
        Part::IfSet(
            !(V4L2_BUF_FLAG_TIMESTAMP_MASK | V4L2_BUF_FLAG_TSTAMP_SRC_MASK),
            Style::Flags(&BUFFER_FLAGS),
        ),
        Part::Always(V4L2_BUF_FLAG_TIMESTAMP_MASK, Style::Enum(&STAMP_CLOCKS)),
        Part::Always(V4L2_BUF_FLAG_TSTAMP_SRC_MASK, Style::Enum(&STAMP_MOMENTS)),
    ]),
);

/// A case of a union, under its own name.
macro_rules! case {
    ($name:tt: $kind:expr) => {
        Struct(fields!($name: $kind))
    };
}

/// A `v4l2_format`, whose clips are read in this direction.
macro_rules! video_format {
    ($direction:expr) => {{
        const WINDOW: Type = case!("fmt.win": Struct(fields!(
            w: RECTANGLE, field: FIELD, chromakey: HEX, clips: List($direction, &CLIP, Count::Field("clipcount")),
            clipcount: UINT, bitmap: ADDRESS, global_alpha: IfSet(&HEX8),
        )));
        Struct(fields!(r#type: KIND, fmt: Switch("type", &[
            (V4L2_BUF_TYPE_VIDEO_CAPTURE, case!("fmt.pix": PICTURE)), (V4L2_BUF_TYPE_VIDEO_OUTPUT, case!("fmt.pix": PICTURE)),
            (V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE, case!("fmt.pix_mp": PLANES)),
            (V4L2_BUF_TYPE_VIDEO_OUTPUT_MPLANE, case!("fmt.pix_mp": PLANES)),
            (V4L2_BUF_TYPE_VIDEO_OVERLAY, WINDOW), (V4L2_BUF_TYPE_VIDEO_OUTPUT_OVERLAY, WINDOW),
            (V4L2_BUF_TYPE_VBI_CAPTURE, case!("fmt.vbi": BLANKING)), (V4L2_BUF_TYPE_VBI_OUTPUT, case!("fmt.vbi": BLANKING)),
            (V4L2_BUF_TYPE_SLICED_VBI_CAPTURE, case!("fmt.sliced": SLICES)),
            (V4L2_BUF_TYPE_SLICED_VBI_OUTPUT, case!("fmt.sliced": SLICES)),
            (V4L2_BUF_TYPE_SDR_CAPTURE, case!("fmt.sdr": RADIO)), (V4L2_BUF_TYPE_SDR_OUTPUT, case!("fmt.sdr": RADIO)),
            (V4L2_BUF_TYPE_META_CAPTURE, case!("fmt.meta": METADATA)), (V4L2_BUF_TYPE_META_OUTPUT, case!("fmt.meta": METADATA)),
        ], &Struct(fields!(hidden: Array(&UINT, 50))))))
    }};
}

/// A `v4l2_ext_controls`, whose controls are read in this direction.
macro_rules! controls {
    ($direction:expr) => {{
        const CONTROL: Type = Struct(fields!(
            id: CONTROL_ID, size: UINT, hidden: UINT,
            value: Either(
                Selector::Field("size", WHOLE),
                &case!(string: Unaligned(&Buffer($direction, Count::Field("size"), Content::Data))),
                &Struct(fields!(value: Overlaid(&INT), value64: Unaligned(&I64))),
            ),
        ));
        Struct(fields!(
            ctrl_class: one_of(&CONTROL_CLASSES), count: UINT,
            error_idx: if_bits("count", WHOLE, &Either(Selector::Success, &Unused, &UINT)), hidden: Array(&UINT, 2),
            controls: if_bits("count", WHOLE, &List($direction, &CONTROL, Count::Field("count"))),
        ))
    }};
}

const GIVEN_FORMAT: Type = video_format!(In);
const FOUND_FORMAT: Type = only!(video_format!(Out); "fmt.pix" "fmt.pix_mp" "fmt.win" "fmt.vbi" "fmt.sliced" "fmt.sdr" "fmt.meta");
const FOUND_STREAMING: Type = only!(STREAMING; "parm.capture" "parm.output");
const GIVEN_CONTROLS: Type = only!(controls!(In); ctrl_class count controls);
const FOUND_CONTROLS: Type = only!(controls!(Left); controls error_idx);
const FOUND_TUNER: Type =
    only!(TUNER; name r#type capability rangelow rangehigh rxsubchans audmode signal afc);

structs! {
    DEVICE {
        driver: Chars(16), card: NAME, bus_info: NAME, version: special(Width::Int, Notation::KernelVersion),
        capabilities: flags(&ABILITIES), device_caps: IfSet(&flags(&ABILITIES)), hidden: Array(&UINT, 3),
    }
    FORMAT_NAME {
        index: UINT, r#type: KIND, flags: flags(&FORMAT_FLAGS), description: NAME, pixelformat: CODE, hidden: Array(&UINT, 4),
    }
    RECTANGLE { left: INT, top: INT, width: UINT, height: UINT }
    CLIP { c: RECTANGLE, hidden: ADDRESS }
    PICTURE {
        width: UINT, height: UINT, pixelformat: CODE, field: FIELD, bytesperline: UINT, sizeimage: UINT,
        colorspace: one_of(&COLOUR_SPACES),
    }
    PLANE { sizeimage: UINT, bytesperline: UINT, hidden: Array(&UINT, 3) }
    PLANES {
        width: UINT, height: UINT, pixelformat: CODE, field: FIELD, colorspace: one_of(&COLOUR_SPACES),
        plane_fmt: Counted(&PLANE, 8, "num_planes"), num_planes: U8,
    }
    BLANKING {
        sampling_rate: UINT, offset: UINT, samples_per_line: UINT, sample_format: CODE, start: Array(&INT, 2),
        count: Array(&UINT, 2), flags: flags(&BLANKING_FLAGS),
    }
    SLICES { service_set: flags_of(Width::Short, &SERVICES), service_lines: Array(&Array(&HEX16, 24), 2), io_size: UINT }
    RADIO { pixelformat: CODE, buffersize: IfSet(&UINT) }
    METADATA { dataformat: CODE, buffersize: UINT }
    FRAME_SIZE {
        index: UINT, pixel_format: CODE, r#type: one_of(&SIZE_TYPES),
        size: Switch("type", &[
            (V4L2_FRMSIZE_TYPE_DISCRETE, case!(discrete: Struct(fields!(width: UINT, height: UINT)))),
            (V4L2_FRMSIZE_TYPE_STEPWISE, case!(stepwise: Struct(fields!(
                min_width: UINT, max_width: UINT, step_width: UINT, min_height: UINT, max_height: UINT, step_height: UINT,
            )))),
        ], &Unused),
        hidden: Array(&UINT, 2),
    }
    INTERVALS { stepwise: Struct(fields!(min: FRACTION, max: FRACTION, step: FRACTION)) }
    FRAME_INTERVAL {
        index: UINT, pixel_format: CODE, width: UINT, height: UINT, r#type: one_of(&INTERVAL_TYPES),
        interval: Switch("type", &[
            (V4L2_FRMIVAL_TYPE_DISCRETE, case!(discrete: FRACTION)), (V4L2_FRMIVAL_TYPE_CONTINUOUS, INTERVALS),
            (V4L2_FRMIVAL_TYPE_STEPWISE, INTERVALS),
        ], &Unused),
        hidden: Array(&UINT, 2),
    }

    WANTED_BUFFERS { count: Changing(&UINT), r#type: KIND, memory: MEMORY, hidden: Array(&UINT, 2) }
    NEW_BUFFERS { index: UINT, count: UINT, memory: MEMORY, format: GIVEN_FORMAT, hidden: Array(&UINT, 8) }
    BUFFER {
        index: UINT, r#type: KIND, bytesused: UINT, flags: BUFFER_STATE, hidden: UINT,
        timestamp: Struct(fields!(tv_sec: LONG, tv_usec: ULONG)), hidden: Array(&UINT, 5), memory: MEMORY,
        m: Switch("memory", &[
            (V4L2_MEMORY_MMAP, case!("m.offset": HEX)), (V4L2_MEMORY_USERPTR, case!("m.userptr": ADDRESS)),
        ], &Unused),
        length: UINT, omitted: Array(&UINT, 2),
    }
    EXPORT { r#type: KIND, index: UINT, plane: UINT, flags: OPEN_FLAGS, fd: FD, hidden: Array(&UINT, 11) }
    SCREEN { capability: HEX, flags: HEX, base: ADDRESS, hidden: Array(&UINT, 8) }
    STREAMING {
        r#type: KIND,
        parm: Switch("type", &[
            (V4L2_BUF_TYPE_VIDEO_CAPTURE, case!("parm.capture": Struct(fields!(
                capability: flags(&STREAM_ABILITIES), capturemode: flags(&STREAM_MODES), timeperframe: FRACTION,
                extendedmode: HEX, readbuffers: UINT,
            )))),
            (V4L2_BUF_TYPE_VIDEO_OUTPUT, case!("parm.output": Struct(fields!(
                capability: flags(&STREAM_ABILITIES), outputmode: flags(&STREAM_MODES), timeperframe: FRACTION,
                extendedmode: HEX, writebuffers: UINT,
            )))),
        ], &Struct(fields!(hidden: Array(&UINT, 50)))),
    }

    STANDARD { index: UINT, hidden: U64, name: Chars(24), frameperiod: FRACTION, framelines: UINT, hidden: Array(&UINT, 4) }
    INPUT {
        index: UINT, name: NAME, r#type: one_of(&INPUT_TYPES), audioset: HEX, tuner: UINT, std: flags64(&STANDARDS),
        status: flags(&INPUT_STATES), capabilities: flags(&INPUT_ABILITIES), hidden: Array(&UINT, 3),
    }
    TUNER {
        index: UINT, name: NAME, r#type: one_of(&TUNER_TYPES), capability: flags(&TUNER_ABILITIES), rangelow: UINT,
        rangehigh: UINT, rxsubchans: flags(&CHANNELS), audmode: one_of(&AUDIO_MODES), signal: INT, afc: INT,
        hidden: Array(&UINT, 4),
    }
    CROP_LIMITS { r#type: KIND, bounds: RECTANGLE, defrect: RECTANGLE, pixelaspect: FRACTION }
    CROP { r#type: KIND, c: RECTANGLE }

    SETTING { id: CONTROL_ID, value: INT }
    NEW_SETTING { id: CONTROL_ID, value: Changing(&INT) }
    SOUGHT { id: SOUGHT_ID }
    CONTROL_FACTS {
        hidden: UINT, r#type: one_of(&CONTROL_TYPES), name: NAME, minimum: Unabridged(&INT), maximum: Unabridged(&INT),
        step: Unabridged(&INT), default_value: Unabridged(&INT), flags: Unabridged(&flags(&CONTROL_FLAGS)),
        reserved: Unabridged(&reserved!(2)),
    }
    WIDE_CONTROL_FACTS {
        hidden: UINT, r#type: one_of(&CONTROL_TYPES), name: NAME, minimum: Unabridged(&I64), maximum: Unabridged(&I64),
        step: Unabridged(&U64), default_value: Unabridged(&I64), flags: Unabridged(&flags(&CONTROL_FLAGS)),
        elem_size: Unabridged(&UINT), elems: Unabridged(&UINT), nr_of_dims: Unabridged(&UINT),
        dims: Unabridged(&Counted(&UINT, 4, "nr_of_dims")), reserved: Unabridged(&reserved!(32)),
    }
    MENU_ITEM { id: CONTROL_ID, index: UINT, value: Overlaid(&I64), name: NAME, hidden: UINT }
}

pub const REQUESTS: &[Command] = commands! {
    VIDIOC_QUERYCAP (device: output(&DEVICE));
    VIDIOC_ENUM_FMT (format: continued!(only!(FORMAT_NAME; index r#type), only!(FORMAT_NAME; flags description pixelformat)));
    VIDIOC_G_FMT (format: continued!(only!(GIVEN_FORMAT; r#type), FOUND_FORMAT));
    VIDIOC_S_FMT | VIDIOC_TRY_FMT (format: staged!(GIVEN_FORMAT, FOUND_FORMAT, Out, AfterList("clips")));
    VIDIOC_ENUM_FRAMESIZES (size: continued!(
        only!(FRAME_SIZE; index pixel_format), only!(FRAME_SIZE; r#type discrete stepwise)
    ));
    VIDIOC_ENUM_FRAMEINTERVALS (interval: continued!(
        only!(FRAME_INTERVAL; index pixel_format width height), only!(FRAME_INTERVAL; r#type discrete stepwise)
    ));

    VIDIOC_REQBUFS (buffers: input(&only!(WANTED_BUFFERS; r#type memory count)));
    VIDIOC_CREATE_BUFS (buffers: input(&only!(NEW_BUFFERS; count memory format)))
        -> Returns::Filled(&only!(NEW_BUFFERS; index count));
    VIDIOC_QUERYBUF | VIDIOC_QBUF (buffer: continued!(
        only!(BUFFER; r#type index), only!(BUFFER; memory "m.offset" "m.userptr" length bytesused flags "...")
    ));
    VIDIOC_DQBUF (buffer: continued!(
        only!(BUFFER; r#type), only!(BUFFER; index memory "m.offset" "m.userptr" length bytesused flags timestamp "...")
    ));
    VIDIOC_EXPBUF (buffer: exchange!(only!(EXPORT; r#type index plane flags), only!(EXPORT; fd)));
    VIDIOC_G_FBUF (screen: output(&SCREEN));
    VIDIOC_S_FBUF (screen: input(&SCREEN));
    VIDIOC_STREAMON | VIDIOC_STREAMOFF (kind: input(&KIND));
    VIDIOC_G_PARM (streaming: continued!(only!(STREAMING; r#type), FOUND_STREAMING));
    VIDIOC_S_PARM (streaming: exchange!(STREAMING, FOUND_STREAMING));

    VIDIOC_G_STD (standard: output(&HEX64));
    VIDIOC_S_STD (standard: input(&HEX64));
    VIDIOC_ENUMSTD (standard: continued!(only!(STANDARD; index), only!(STANDARD; name frameperiod framelines)));
    VIDIOC_ENUMINPUT (input: continued!(
        only!(INPUT; index), only!(INPUT; name r#type audioset tuner std status capabilities)
    ));
    VIDIOC_G_INPUT (index: output(&UINT));
    VIDIOC_S_INPUT (index: input(&UINT));
    VIDIOC_G_TUNER (tuner: continued!(only!(TUNER; index), FOUND_TUNER));
    VIDIOC_S_TUNER (tuner: exchange!(TUNER, FOUND_TUNER));
    VIDIOC_CROPCAP (limits: continued!(only!(CROP_LIMITS; r#type), only!(CROP_LIMITS; bounds defrect pixelaspect)));
    VIDIOC_G_CROP (crop: continued!(only!(CROP; r#type), only!(CROP; c)));
    VIDIOC_S_CROP (crop: input(&CROP));

    VIDIOC_G_CTRL (control: continued!(only!(SETTING; id), only!(SETTING; value)));
    VIDIOC_S_CTRL (control: input(&NEW_SETTING));
    VIDIOC_QUERYCTRL (control: continued!(SOUGHT, CONTROL_FACTS));
    VIDIOC_QUERY_EXT_CTRL (control: continued!(SOUGHT, WIDE_CONTROL_FACTS));
    VIDIOC_QUERYMENU (item: exchange!(only!(MENU_ITEM; id index), only!(MENU_ITEM; name value)));
    VIDIOC_G_EXT_CTRLS (controls: staged!(only!(GIVEN_CONTROLS; ctrl_class count), FOUND_CONTROLS, Left, Within));
    VIDIOC_S_EXT_CTRLS | VIDIOC_TRY_EXT_CTRLS (controls: staged!(GIVEN_CONTROLS, FOUND_CONTROLS, Left, AfterList("controls")));
};
