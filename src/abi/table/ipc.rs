//! System V's and POSIX's queues, semaphores and shared memory.

use linux_raw_sys::general::O_CREAT;

use super::file::OPEN_FLAGS;
use crate::abi::layouts::*;
use crate::abi::names::memory as names;
use crate::abi::short::*;
use crate::abi::{Call, Commands};

pub const OPERATIONS: Type = List(In, &SEMBUF, Count::Argument(2));
const KEY: Type = Type::Int(Width::Int, Style::NamedOrHex(&names::IPC_KEY));
const PERMISSIONS: Part = Part::Always(0o777, Style::Mode);
const GET_FLAGS: Type =
    parts(Width::Int, &[Part::IfSet(!0o777, Style::BareFlags(&names::IPC_GET)), PERMISSIONS]);
const SHM_FLAGS: Type = parts(
    Width::Int,
    &[
        Part::IfSet(0x3ff_fe00, Style::BareFlags(&names::SHM_GET)),
        Part::Shifted(0xfc00_0000, Style::Unsigned, "SHM_HUGE_SHIFT"),
        PERMISSIONS,
    ],
);
const ATTACH_FLAGS: Type = flags(&names::SHM_ATTACH);
const QUEUE_FLAGS: Type = flags(&names::MSG_QUEUE_FLAGS);
const IPC_64: u64 = 0x100;

macro_rules! command {
    ($names:expr) => {
        parts(
            Width::Int,
            &[
                Part::IfSet(IPC_64, Style::Flags(&names::IPC_VERSION)),
                Part::Always(!IPC_64, Style::Enum(&$names)),
            ],
        )
    };
}

const SHM_COMMAND: Type = command!(names::SHM_COMMAND);
const SEM_COMMAND: Type = command!(names::SEM_COMMAND);
const MSG_COMMAND: Type = command!(names::MSG_COMMAND);

/// What each command takes, by its number.
const SHM_BUFFERS: &[(u64, Type)] = &[
    (1, input(&SHM_CHANGE)),
    (2, output(&SHM_STATUS)),
    (3, output(&SHM_LIMITS)),
    (13, output(&SHM_STATUS)),
    (14, output(&SHM_USAGE)),
    (15, output(&SHM_STATUS)),
];
const MSG_BUFFERS: &[(u64, Type)] = &[
    (1, input(&MSG_CHANGE)),
    (2, output(&MSG_STATUS)),
    (3, output(&MSG_LIMITS)),
    (11, output(&MSG_STATUS)),
    (12, output(&MSG_LIMITS)),
    (13, output(&MSG_STATUS)),
];
const SEM_BUFFERS: &[(u64, Type)] = &[
    (1, input(&SEM_CHANGE)),
    (2, output(&SEM_STATUS)),
    (3, output(&SEM_LIMITS)),
    (18, output(&SEM_STATUS)),
    (19, output(&SEM_LIMITS)),
    (20, output(&SEM_STATUS)),
];

const fn buffer(command: usize, cases: &'static [(u64, Type)]) -> Type {
    Choice(Selector::Argument(command, LOW & !IPC_64), cases, &ADDRESS)
}

/// Without `IPC_64`, `ipc` takes older structures, which are not decoded.
macro_rules! new_buffer {
    ($cases:expr) => {
        At(4, &Either(Selector::Argument(2, IPC_64), &buffer(2, $cases), &ADDRESS))
    };
}

structs! {
    // The first version of msgrcv passes two of its arguments through one pointer.
    RECEIVER_BUFFER { msgp: output(&MESSAGE_RECEIVED) }
    RECEIVER_TYPE { hidden: ADDRESS, r#type: LONG }
}

/// The calls that i386's `ipc` stands for. Its registers are the call, three numbers, a pointer and
/// one more number.
pub static MULTIPLEXED: Commands = Commands {
    position: 0,
    mask: 0xffff,
    shared: 0,
    list: commands! {
        semop = 1 (semid: At(1, &INT), sops: At(4, &OPERATIONS), nsops: At(2, &UINT));
        semget = 2 (key: At(1, &KEY), nsems: At(2, &INT), flags: At(3, &GET_FLAGS));
        semctl = 3 (semid: At(1, &INT), semnum: At(2, &INT), cmd: At(3, &SEM_COMMAND), arg: At(4, &input(&ADDRESS)));
        semtimedop = 4 (semid: At(1, &INT), sops: At(4, &OPERATIONS), nsops: At(2, &UINT), timeout: At(5, &input(&TIMESPEC)));
        msgsnd = 11 (msqid: At(1, &INT), msgp: At(4, &input(&MESSAGE_SENT)), size: At(2, &ULONG), flags: At(3, &QUEUE_FLAGS));
        msgrcv = 12 (
            msqid: At(1, &INT), msgp: At(4, &Either(VERSION, &output(&MESSAGE_RECEIVED), &Spread(&input(&RECEIVER_BUFFER)))),
            size: At(2, &ULONG), r#type: At(5, &Either(VERSION, &LONG, &Unused)),
            old_type: At(4, &Either(VERSION, &Unused, &Spread(&input(&RECEIVER_TYPE)))), flags: At(3, &QUEUE_FLAGS),
        );
        msgget = 13 (key: At(1, &KEY), flags: At(2, &GET_FLAGS));
        msgctl = 14 (msqid: At(1, &INT), cmd: At(2, &MSG_COMMAND), buf: new_buffer!(MSG_BUFFERS));
        shmat = 21 (shmid: At(1, &INT), addr: At(4, &ADDRESS), flags: At(2, &ATTACH_FLAGS), result: At(3, &output(&ADDRESS)));
        shmdt = 22 (addr: At(4, &ADDRESS));
        shmget = 23 (key: At(1, &KEY), size: At(2, &ULONG), flags: At(3, &SHM_FLAGS));
        shmctl = 24 (shmid: At(1, &INT), cmd: At(2, &SHM_COMMAND), buf: new_buffer!(SHM_BUFFERS));
    },
};
const VERSION: Selector = Selector::Argument(0, 0xffff_0000);

pub const CALLS: &[Call] = calls! {
    shmget [IPC] (key: KEY, size: ULONG, flags: SHM_FLAGS);
    shmat [IPC MEMORY] (shmid: INT, addr: ADDRESS, flags: ATTACH_FLAGS) -> NEW_ADDRESS;
    shmdt [IPC MEMORY] (addr: ADDRESS);
    shmctl [IPC] (shmid: INT, cmd: SHM_COMMAND, buf: buffer(1, SHM_BUFFERS));
    semget [IPC] (key: KEY, nsems: INT, flags: GET_FLAGS);
    semop [IPC] (semid: INT, sops: OPERATIONS, nsops: UINT);
    semtimedop [IPC] (semid: INT, sops: OPERATIONS, nsops: UINT, timeout: input(&TIMESPEC));
    semctl [IPC] (semid: INT, semnum: INT, cmd: SEM_COMMAND, arg: buffer(2, SEM_BUFFERS));
    msgget [IPC] (key: KEY, flags: GET_FLAGS);
    msgsnd [IPC] (msqid: INT, msgp: input(&MESSAGE_SENT), size: ULONG, flags: QUEUE_FLAGS);
    msgrcv [IPC] (msqid: INT, msgp: output(&MESSAGE_RECEIVED), size: ULONG, r#type: LONG, flags: QUEUE_FLAGS);
    msgctl [IPC] (msqid: INT, cmd: MSG_COMMAND, buf: buffer(1, MSG_BUFFERS));
    mq_open [DESC] (name: Label, flags: OPEN_FLAGS, mode: When(1, O_CREAT as u64, &MODE), attr: When(1, O_CREAT as u64, &input(&NEW_MQ_ATTR))) -> NEW_FD;
    mq_unlink [] (name: Label);
    mq_timedsend [DESC] (mqdes: FD, msg: data_in(2), length: ULONG, priority: UINT, timeout: input(&TIMESPEC));
    mq_timedreceive [DESC] (mqdes: FD, msg: data_out(2), length: ULONG, priority: output(&UINT), timeout: input(&TIMESPEC));
    mq_notify [DESC] (mqdes: FD, sevp: input(&SIGEVENT));
    mq_getsetattr [DESC] (mqdes: FD, newattr: input(&MQ_ATTR), oldattr: output(&MQ_ATTR));
};
