//! System V's and POSIX's queues, semaphores and shared memory.

use crate::abi::names::{file, memory};
use crate::abi::short::*;

const MODE32: Type = Type::Int(Width::Int, Style::Mode);
const TIME: Type = U64;
const PERMISSIONS: Type = Ordered(&IPC_PERM, &["uid", "gid", "mode"]);

pub const SHM_STATUS: Type =
    Ordered(&SHMID_DS, &["shm_perm", "shm_segsz", "shm_cpid", "shm_lpid", "shm_nattch"]);

structs! {
    IPC_PERM {
        key: UINT, uid: ID, gid: ID, cuid: ID, cgid: ID, mode: MODE32, hidden: UINT,
        hidden: Array(&ULONG, 2),
    }
    IPC_OWNER { hidden: UINT, uid: ID, gid: ID, hidden: Array(&ID, 2), mode: MODE32, hidden: UINT, hidden: Array(&ULONG, 2) }
    SHMID_DS {
        shm_perm: PERMISSIONS, shm_segsz: ULONG, shm_atime: TIME, shm_dtime: TIME, shm_ctime: TIME,
        shm_cpid: INT, shm_lpid: INT, shm_nattch: ULONG,
    }
    SHM_CHANGE { shm_perm: IPC_OWNER }
    SHM_LIMITS { shmmax: ULONG, shmmin: ULONG, shmmni: ULONG, shmseg: ULONG, shmall: ULONG }
    SHM_USAGE {
        used_ids: INT, shm_tot: ULONG, shm_rss: ULONG, shm_swp: ULONG, swap_attempts: ULONG,
        swap_successes: ULONG,
    }
    MSG_STATUS {
        msg_perm: PERMISSIONS, msg_stime: TIME, msg_rtime: TIME, msg_ctime: TIME, hidden: ULONG,
        msg_qnum: ULONG, msg_qbytes: ULONG, msg_lspid: INT, msg_lrpid: INT,
    }
    MSG_CHANGE { msg_perm: IPC_OWNER, hidden: Array(&TIME, 3), hidden: Array(&ULONG, 2), msg_qbytes: ULONG }
    MSG_LIMITS {
        msgpool: INT, msgmap: INT, msgmax: INT, msgmnb: INT, msgmni: INT, msgssz: INT, msgtql: INT,
        msgseg: U16,
    }
    SEM_STATUS {
        sem_perm: PERMISSIONS, sem_otime: TIME, hidden: X86_64_GAP, sem_ctime: TIME, hidden: X86_64_GAP,
        sem_nsems: ULONG,
    }
    SEM_CHANGE { sem_perm: IPC_OWNER }
    SEM_LIMITS {
        semmap: INT, semmni: INT, semmns: INT, semmnu: INT, semmsl: INT, semopm: INT, semume: INT,
        semusz: INT, semvmx: INT, semaem: INT,
    }
    SEMBUF { sem_num: U16, sem_op: SHORT, sem_flg: flags_of(Width::Short, &memory::SEM_FLAGS) }
    MESSAGE_SENT { mtype: LONG, mtext: Inline(&data_in(2)) }
    MESSAGE_RECEIVED { mtype: LONG, mtext: Inline(&Buffer(Out, Count::Argument(2), Content::Data)) }
    MQ_ATTR {
        mq_flags: long_flags(&file::QUEUE_FLAGS), mq_maxmsg: LONG, mq_msgsize: LONG, mq_curmsgs: LONG, hidden: Array(&LONG, 4),
    }
    NEW_MQ_ATTR { mq_flags: HEX_LONG, mq_maxmsg: LONG, mq_msgsize: LONG, mq_curmsgs: LONG, hidden: Array(&LONG, 4) }
}

const X86_64_GAP: Type = if cfg!(target_arch = "x86_64") { PerAbi(&U64, &Unused) } else { Unused };
