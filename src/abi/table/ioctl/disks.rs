//! The requests of ATA disks and of generic SCSI.

use super::noted;
use crate::abi::Command;
use crate::abi::constants::storage::*;
use crate::abi::ioctl::DeviceNotation;
use crate::abi::short::*;
use crate::model::Names;

const LETTER: Type = noted(Width::Int, DeviceNotation::Character);
const SECTORS: Formula = Formula::Times(&Formula::Field("hidden"), &Formula::Constant(512));
const RECEIVED: Formula = Formula::Minus(&Formula::Field("dxfer_len"), &Formula::Field("resid"));
const RECEIVED_V4: Formula =
    Formula::Minus(&Formula::Field("din_xfer_len"), &Formula::Field("din_resid"));
const NICENESS: Type = long_flags(&NICE_BITS);
static NICE_BITS: Names = bit_names!(
    "IDE_NICE_":
    IDE_NICE_DSC_OVERLAP = 0,
    IDE_NICE_ATAPI_OVERLAP = 1,
    IDE_NICE_1 = 3,
    IDE_NICE_0 = 2,
    IDE_NICE_2 = 4
);

/// Bytes for a device, in one buffer or in as many as the first field says.
macro_rules! sent {
    ($buffers:literal, $size:literal) => {
        Either(
            Selector::Field($buffers, WHOLE),
            &List(In, &SENT_BUFFER, Count::Field($buffers)),
            &Buffer(In, Count::Field($size), Content::Binary),
        )
    };
}

/// Where the second field says that some room is left, it is not known which of several buffers were
/// filled. Those are then shown by their places.
macro_rules! received {
    ($buffers:literal, $rest:literal, $size:expr) => {
        Either(
            Selector::Field($buffers, WHOLE),
            &Either(
                Selector::Field($rest, WHOLE),
                &List(Left, &crate::abi::layouts::IOVEC, Count::Field($buffers)),
                &List(Left, &RECEIVED_BUFFER, Count::Field($buffers)),
            ),
            &Buffer(Left, Count::Computed(&$size), Content::Binary),
        )
    };
}

/// The fields of `sg_io_hdr`, with this for its data.
macro_rules! scsi_command {
    ($data:expr) => {
        Struct(fields!(
            interface_id: LETTER, dxfer_direction: one_of(&TRANSFERS), cmd_len: U8, mx_sb_len: U8, iovec_count: U16,
            dxfer_len: UINT, dxferp: $data, cmdp: Buffer(In, Count::Field("cmd_len"), Content::Binary),
            sbp: Buffer(Left, Count::Field("sb_len_wr"), Content::Binary), timeout: UINT, flags: flags(&SCSI_FLAGS),
            hidden: INT, hidden: ADDRESS, status: HEX8, masked_status: HEX8, msg_status: HEX8, sb_len_wr: U8,
            host_status: HEX16, driver_status: HEX16, resid: INT, duration: UINT, info: flags(&SCSI_INFO),
        ))
    };
}

const SENT: Type = sent!("iovec_count", "dxfer_len");
const TAKEN: Type = received!("iovec_count", "resid", RECEIVED);
const COMMAND: Type = scsi_command!(Switch(
    "dxfer_direction",
    &[(SG_DXFER_TO_DEV, SENT), (SG_DXFER_TO_FROM_DEV, SENT)],
    &Unused
));
const OUTCOME: Type = scsi_command!(Switch(
    "dxfer_direction",
    &[(SG_DXFER_FROM_DEV, TAKEN), (SG_DXFER_TO_FROM_DEV, TAKEN)],
    &Unused
));

structs! {
    GEOMETRY { heads: U8, sectors: U8, cylinders: U16, start: ULONG }
    ATA_COMMAND { command: enum_of(Width::Byte, &ATA_COMMANDS), sector_number: U8, feature: U8, sector_count: U8 }
    ATA_OUTCOME {
        status: HEX8, error: U8, nsector: U8, hidden: U8,
        buf: if_bits("hidden", WHOLE, &Inline(&Buffer(Left, Count::Computed(&SECTORS), Content::Binary))),
    }
    SCSI_ID {
        host_no: INT, channel: INT, scsi_id: HEX, lun: INT, scsi_type: HEX, h_cmd_per_lun: SHORT, d_queue_depth: SHORT,
        hidden: Array(&INT, 2),
    }
    PENDING {
        req_state: I8, orphan: I8, sg_io_owned: I8, problem: I8, pack_id: INT, usr_ptr: ADDRESS, duration: UINT, hidden: INT,
    }
    SENT_BUFFER { iov_base: Buffer(In, Count::Field("iov_len"), Content::Data), iov_len: ULONG }
    RECEIVED_BUFFER { iov_base: Buffer(Left, Count::Field("iov_len"), Content::Data), iov_len: ULONG }
    COMMAND_V4 {
        guard: LETTER, protocol: one_of(&PROTOCOLS), subprotocol: one_of(&SUBPROTOCOLS), request_len: UINT,
        request: Wide(&Buffer(In, Count::Field("request_len"), Content::Binary)), request_tag: HEX64, request_attr: UINT,
        request_priority: UINT, request_extra: UINT, max_response_len: UINT,
        response: Wide(&Buffer(Left, Count::Field("response_len"), Content::Binary)), dout_iovec_count: UINT,
        dout_xfer_len: UINT, din_iovec_count: UINT, din_xfer_len: UINT,
        dout_xferp: PerAbi(&sent!("dout_iovec_count", "dout_xfer_len"), &ADDRESS64),
        din_xferp: PerAbi(&received!("din_iovec_count", "din_resid", RECEIVED_V4), &ADDRESS64), timeout: UINT,
        flags: flags(&QUEUE_FLAGS), usr_ptr: ADDRESS64, hidden: UINT, driver_status: HEX, transport_status: HEX,
        device_status: HEX, retry_delay: UINT, info: flags(&SCSI_INFO), duration: UINT, response_len: UINT,
        din_resid: INT, dout_resid: INT, generated_tag: HEX64, hidden: U64,
    }
}

/// With this error, the registers of the drive say what went wrong.
const ATA: Type = Either(
    Selector::Error(libc::EIO),
    &staged!(ATA_COMMAND, ATA_OUTCOME, Left, Apart),
    &exchange!(ATA_COMMAND, ATA_OUTCOME),
);

const SCSI_V3: Type = staged!(
    only!(COMMAND; interface_id dxfer_direction cmd_len cmdp mx_sb_len iovec_count dxfer_len timeout flags dxferp),
    only!(OUTCOME; dxferp status masked_status msg_status sb_len_wr sbp host_status driver_status resid duration info),
    Left,
    Within
);
const SCSI_V4: Type = staged!(
    only!(COMMAND_V4; guard protocol subprotocol request_len request request_tag request_attr request_priority request_extra
        max_response_len dout_iovec_count dout_xfer_len din_iovec_count din_xfer_len dout_xferp timeout flags usr_ptr),
    only!(COMMAND_V4; response_len response din_xferp driver_status transport_status device_status retry_delay info duration
        din_resid dout_resid generated_tag),
    Left,
    Within
);
/// Its first word tells its version.
const SCSI: Type =
    Choice(Selector::Pointed(2), &[(b'S' as u64, SCSI_V3), (b'Q' as u64, SCSI_V4)], &input(&UINT));

pub const REQUESTS: &[Command] = commands! {
    HDIO_GETGEO (geometry: output(&GEOMETRY));
    HDIO_GET_UNMASKINTR | HDIO_GET_MULTCOUNT | HDIO_GET_KEEPSETTINGS | HDIO_GET_32BIT | HDIO_GET_NOWERR
        | HDIO_GET_DMA | HDIO_GET_WCACHE | HDIO_GET_ACOUSTIC | HDIO_GET_ADDRESS (value: output(&ULONG));
    HDIO_SET_UNMASKINTR | HDIO_SET_MULTCOUNT | HDIO_SET_KEEPSETTINGS | HDIO_SET_32BIT | HDIO_SET_NOWERR | HDIO_SET_DMA
        | HDIO_SET_WCACHE | HDIO_SET_ACOUSTIC | HDIO_SET_ADDRESS | HDIO_SET_PIO_MODE | HDIO_UNREGISTER_HWIF (value: ULONG);
    HDIO_GET_IDENTITY (identity: Buffer(Out, Count::Fixed(512), Content::Data));
    HDIO_OBSOLETE_IDENTITY (identity: Buffer(Out, Count::Fixed(142), Content::Data));
    HDIO_GET_NICE (bits: output(&NICENESS));
    HDIO_SET_NICE (bits: NICENESS);
    HDIO_GET_BUSSTATE (state: output(&long_enum(&BUS_STATES)));
    HDIO_SET_BUSSTATE (state: long_enum(&BUS_STATES));
    HDIO_DRIVE_RESET | HDIO_SCAN_HWIF (words: input(&Array(&HEX, 3)));
    HDIO_DRIVE_CMD (command: ATA);

    SG_IO = 0x2285 (command: SCSI);
    SG_EMULATED_HOST = 0x2203 | SG_GET_TRANSFORM = 0x2205 | SG_GET_RESERVED_SIZE = 0x2272 | SG_GET_LOW_DMA = 0x227a
        | SG_GET_PACK_ID = 0x227c | SG_GET_NUM_WAITING = 0x227d | SG_GET_SG_TABLESIZE = 0x227f | SG_GET_VERSION_NUM = 0x2282
        | SG_GET_KEEP_ORPHAN = 0x2288 | SG_GET_COMMAND_Q = 0x2270 (value: output(&INT));
    SG_SET_RESERVED_SIZE = 0x2275 | SG_SET_FORCE_LOW_DMA = 0x2279 | SG_SET_FORCE_PACK_ID = 0x227b | SG_SET_KEEP_ORPHAN = 0x2287
        | SG_SET_TIMEOUT = 0x2201 | SG_SET_COMMAND_Q = 0x2271 | SG_SET_DEBUG = 0x227e | SG_NEXT_CMD_LEN = 0x2283
        (value: input(&INT));
    SG_GET_TIMEOUT = 0x2202 ();
    SG_GET_SCSI_ID = 0x2276 (id: output(&SCSI_ID));
    SG_GET_REQUEST_TABLE = 0x2286 (first: output(&PENDING));
    SG_SCSI_RESET = 0x2284 (reach: input(&parts(Width::Int, &[
        Part::IfSet(0x100, Style::Flags(&RESET_FLAGS)), Part::Always(!0x100, Style::Enum(&RESETS)),
    ])));
};
