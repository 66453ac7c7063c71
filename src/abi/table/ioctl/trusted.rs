//! The requests of trusted execution environments.

use crate::abi::Command;
use crate::abi::constants::devices::*;
use crate::abi::short::*;

structs! {
    VERSION {
        impl_id: one_of(&TEE_MAKERS), impl_caps: Switch("impl_id", &[(TEE_IMPL_ID_OPTEE, flags(&OPTEE_FEATURES))], &HEX),
        gen_caps: flags(&TEE_FEATURES),
    }
    NEW_MEMORY { size: HEX64, flags: flags(&TEE_MEMORY_FLAGS), id: INT }
    OWN_MEMORY { addr: ADDRESS64, length: HEX64, flags: flags(&TEE_MEMORY_FLAGS), id: INT }
    FILE_MEMORY { fd: FD, hidden: INT, size: HEX64, flags: flags(&TEE_MEMORY_FLAGS), id: INT }
    MESSAGE { buf_ptr: ADDRESS64, buf_len: U64 }
    CANCELLATION { cancel_id: UINT, session: HEX }
    SESSION { session: HEX }
}

pub const REQUESTS: &[Command] = commands! {
    TEE_IOC_VERSION (version: output(&only!(VERSION; impl_id gen_caps impl_caps)));
    TEE_IOC_SHM_ALLOC (memory: exchange!(only!(NEW_MEMORY; size flags), NEW_MEMORY));
    TEE_IOC_SHM_REGISTER (memory: exchange!(only!(OWN_MEMORY; addr length flags), only!(OWN_MEMORY; length flags id)));
    TEE_IOC_SHM_REGISTER_FD (memory: exchange!(only!(FILE_MEMORY; fd flags), only!(FILE_MEMORY; size id)));
    TEE_IOC_OPEN_SESSION | TEE_IOC_INVOKE | TEE_IOC_SUPPL_RECV | TEE_IOC_SUPPL_SEND
        (message: input(&only!(MESSAGE; buf_len buf_ptr)));
    TEE_IOC_CANCEL (cancellation: input(&CANCELLATION));
    TEE_IOC_CLOSE_SESSION (session: input(&SESSION));
};
