//! The operations of keyctl.

use super::control::at;
use crate::abi::Commands;
use crate::abi::names::system::*;
use crate::abi::short::*;

pub const KEY: Type = Type::Int(Width::Int, Style::MaybeEnum(&KEYRING));
const SOURCE: Type = Buffer(In, Count::Stored(1, 4), Content::Data);

structs! {
    EXCHANGE { private: KEY, prime: KEY, base: KEY }
    DERIVATION {
        hashname: Text,
        otherinfo: Either(Selector::Field("otherinfolen", WHOLE), &Buffer(In, Count::Field("otherinfolen"), Content::Data), &ADDRESS),
        otherinfolen: UINT, __spare: IfSet(&Array(&HEX, 8)),
    }
    KEY_QUERY {
        supported_ops: flags(&KEY_ABILITIES), key_size: UINT, max_data_size: U16, max_sig_size: U16,
        max_enc_size: U16, max_dec_size: U16, __spare: IfSet(&Array(&HEX, 10)),
    }
    TRANSFORMATION { key_id: KEY, in_len: UINT, out_len: UINT, __spare: IfSet(&Array(&HEX, 7)) }
    VERIFICATION { key_id: KEY, in_len: UINT, in2_len: UINT, __spare: IfSet(&Array(&HEX, 7)) }
}

pub static KEYCTL: Commands = at(
    0,
    commands! {
        KEYCTL_GET_KEYRING_ID (arg2: KEY, create: INT);
        KEYCTL_JOIN_SESSION_KEYRING (name: Text);
        KEYCTL_UPDATE (arg2: KEY, payload: data_in(3), size: ULONG);
        KEYCTL_REVOKE | KEYCTL_CLEAR | KEYCTL_INVALIDATE | KEYCTL_ASSUME_AUTHORITY (arg2: KEY);
        KEYCTL_CHOWN (arg2: KEY, uid: ID, gid: ID);
        KEYCTL_SETPERM (arg2: KEY, permissions: flags(&KEY_PERMISSIONS));
        KEYCTL_DESCRIBE | KEYCTL_GET_SECURITY (arg2: KEY, buffer: Buffer(Out, Count::Result(3), Content::String), size: ULONG);
        KEYCTL_READ (arg2: KEY, buffer: data_out(3), size: ULONG);
        KEYCTL_LINK | KEYCTL_UNLINK (arg2: KEY, keyring: KEY);
        KEYCTL_SEARCH (arg2: KEY, r#type: Text, description: Text, keyring: KEY);
        KEYCTL_INSTANTIATE (arg2: KEY, payload: data_in(3), size: ULONG, keyring: KEY);
        KEYCTL_INSTANTIATE_IOV (arg2: KEY, payload: Vector(In, 3), count: ULONG, keyring: KEY);
        KEYCTL_NEGATE (arg2: KEY, timeout: UINT, keyring: KEY);
        KEYCTL_REJECT (arg2: KEY, timeout: UINT, error: special(Width::Int, Notation::Errno), keyring: KEY);
        KEYCTL_SET_REQKEY_KEYRING (default: Type::Int(Width::Int, Style::DecimalEnum(&DEFAULT_KEYRING)));
        KEYCTL_SET_TIMEOUT (arg2: KEY, timeout: UINT);
        KEYCTL_SESSION_TO_PARENT ();
        KEYCTL_GET_PERSISTENT (uid: ID, keyring: KEY);
        KEYCTL_DH_COMPUTE (params: input(&EXCHANGE), buffer: data_out(3), size: ULONG, kdf: input(&DERIVATION));
        KEYCTL_PKEY_QUERY (arg2: KEY, reserved: HEX_LONG, info: Text, result: output(&KEY_QUERY));
        KEYCTL_PKEY_ENCRYPT | KEYCTL_PKEY_DECRYPT | KEYCTL_PKEY_SIGN
            (params: input(&TRANSFORMATION), info: Text, data: SOURCE, result: Buffer(Out, Count::Stored(1, 8), Content::Data));
        KEYCTL_PKEY_VERIFY (params: input(&VERIFICATION), info: Text, data: SOURCE, signature: Buffer(In, Count::Stored(1, 8), Content::Data));
        KEYCTL_RESTRICT_KEYRING (arg2: KEY, r#type: Text, restriction: Text);
        KEYCTL_MOVE (arg2: KEY, from: KEY, to: KEY, flags: flags(&KEY_MOVE));
        KEYCTL_CAPABILITIES (buffer: Buffer(Out, Count::Result(2), Content::KeyFeatures), size: ULONG);
    },
);
