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
        KEYCTL_GET_KEYRING_ID (arg2: KEY, arg3: INT);
        KEYCTL_JOIN_SESSION_KEYRING (arg2: Text);
        KEYCTL_UPDATE (arg2: KEY, arg3: data_in(3), arg4: ULONG);
        KEYCTL_REVOKE | KEYCTL_CLEAR | KEYCTL_INVALIDATE | KEYCTL_ASSUME_AUTHORITY (arg2: KEY);
        KEYCTL_CHOWN (arg2: KEY, arg3: ID, arg4: ID);
        KEYCTL_SETPERM (arg2: KEY, arg3: flags(&KEY_PERMISSIONS));
        KEYCTL_DESCRIBE | KEYCTL_GET_SECURITY (arg2: KEY, arg3: Buffer(Out, Count::Result(3), Content::String), arg4: ULONG);
        KEYCTL_READ (arg2: KEY, arg3: data_out(3), arg4: ULONG);
        KEYCTL_LINK | KEYCTL_UNLINK (arg2: KEY, arg3: KEY);
        KEYCTL_SEARCH (arg2: KEY, arg3: Text, arg4: Text, arg5: KEY);
        KEYCTL_INSTANTIATE (arg2: KEY, arg3: data_in(3), arg4: ULONG, arg5: KEY);
        KEYCTL_INSTANTIATE_IOV (arg2: KEY, arg3: Vector(In, 3), arg4: ULONG, arg5: KEY);
        KEYCTL_NEGATE (arg2: KEY, arg3: UINT, arg4: KEY);
        KEYCTL_REJECT (arg2: KEY, arg3: UINT, arg4: special(Width::Int, Notation::Errno), arg5: KEY);
        KEYCTL_SET_REQKEY_KEYRING (arg2: Type::Int(Width::Int, Style::DecimalEnum(&DEFAULT_KEYRING)));
        KEYCTL_SET_TIMEOUT (arg2: KEY, arg3: UINT);
        KEYCTL_SESSION_TO_PARENT ();
        KEYCTL_GET_PERSISTENT (arg2: ID, arg3: KEY);
        KEYCTL_DH_COMPUTE (arg2: input(&EXCHANGE), arg3: data_out(3), arg4: ULONG, arg5: input(&DERIVATION));
        KEYCTL_PKEY_QUERY (arg2: KEY, arg3: HEX_LONG, arg4: Text, arg5: output(&KEY_QUERY));
        KEYCTL_PKEY_ENCRYPT | KEYCTL_PKEY_DECRYPT | KEYCTL_PKEY_SIGN
            (arg2: input(&TRANSFORMATION), arg3: Text, arg4: SOURCE, arg5: Buffer(Out, Count::Stored(1, 8), Content::Data));
        KEYCTL_PKEY_VERIFY (arg2: input(&VERIFICATION), arg3: Text, arg4: SOURCE, arg5: Buffer(In, Count::Stored(1, 8), Content::Data));
        KEYCTL_RESTRICT_KEYRING (arg2: KEY, arg3: Text, arg4: Text);
        KEYCTL_MOVE (arg2: KEY, arg3: KEY, arg4: KEY, arg5: flags(&KEY_MOVE));
        KEYCTL_CAPABILITIES (arg2: Buffer(Out, Count::Result(2), Content::KeyFeatures), arg3: ULONG);
    },
);
