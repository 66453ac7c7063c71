//! Which of a JVM's threads wait for a monitor or for a lock of `java.util.concurrent`, and who has it.

use super::layout::Layout;
use super::objects::Objects;
use super::tables::Tables;
use crate::interpreter::{LockWait, Memory};

const MOST_THREADS: usize = 1 << 16;
const BLOCKER: (&str, &str) = ("java/lang/Thread", "parkBlocker");
const OWNER: (&str, &str) =
    ("java/util/concurrent/locks/AbstractOwnableSynchronizer", "exclusiveOwnerThread");

pub struct Threads<'a> {
    pub memory: &'a Memory,
    pub tables: &'a Tables,
    pub layout: &'a Layout,
    pub objects: Option<&'a Objects>,
}

impl Threads<'_> {
    pub fn lock_waits(&self) -> Vec<LockWait> {
        let all = self.all().unwrap_or_default();
        all.iter()
            .filter_map(|&thread| {
                self.for_monitor(thread, &all).or_else(|| self.for_lock(thread, &all))
            })
            .collect()
    }

    fn word(&self, base: u64, field: &str) -> Option<u64> {
        self.memory.word(base, self.tables.get(field).ok()?)
    }

    /// Fields have moved between these two classes.
    fn of_thread(&self, thread: u64, field: &str) -> Option<u64> {
        ["JavaThread", "Thread"]
            .into_iter()
            .find_map(|class| self.word(thread, &format!("{class}::{field}")))
    }

    /// Java 11 has a chain of threads and points to objects. Later ones have an array, and handles.
    fn has_handles(&self) -> bool {
        self.tables.get("OopHandle::_obj").is_ok()
    }

    fn object(&self, reference: u64) -> Option<u64> {
        if self.has_handles() { self.memory.word(reference, 0) } else { Some(reference) }
    }

    fn all(&self) -> Option<Vec<u64>> {
        let Some(list) = self.word(0, "ThreadsSMRSupport::_java_thread_list") else {
            let chain = std::iter::successors(self.word(0, "Threads::_thread_list"), |&it| {
                self.of_thread(it, "_next")
            });
            return Some(chain.take_while(|&thread| thread != 0).take(MOST_THREADS).collect());
        };
        let (items, count) = (
            self.word(list, "ThreadsList::_threads")?,
            self.word(list, "ThreadsList::_length")? as u32,
        );
        (0..count.into())
            .take(MOST_THREADS)
            .map(|index: u64| self.memory.word(items, 8 * index))
            .collect()
    }

    fn id(&self, thread: u64) -> Option<u32> {
        self.memory
            .int(
                self.of_thread(thread, "_osthread")?,
                self.tables.get("OSThread::_thread_id").ok()?,
            )
            .map(|id| id as u32)
    }

    fn name(&self, object: Option<u64>, otherwise: u64) -> Vec<u8> {
        let class = self
            .objects
            .zip(object)
            .and_then(|(objects, it)| objects.class_name(self.memory, self.layout, it));
        match class.zip(object) {
            Some((class, address)) => {
                format!("{}@{address:#x}", String::from_utf8_lossy(&class).replace('/', "."))
            }
            None => format!("{otherwise:#x}"),
        }
        .into_bytes()
    }

    fn for_monitor(&self, thread: u64, all: &[u64]) -> Option<LockWait> {
        let monitor = self.of_thread(thread, "_current_pending_monitor").filter(|&it| it != 0)?;
        let object = self.word(monitor, "ObjectMonitor::_object").and_then(|it| self.object(it));
        let owner = all.iter().find(|&&other| self.owns(other, monitor, object) == Some(true));
        Some(LockWait {
            thread: self.id(thread)?,
            kind: "monitor",
            name: self.name(object, monitor),
            owner: owner.and_then(|&owner| self.id(owner)),
            may_time_out: false,
        })
    }

    /// An owner that took the lock before anyone waited has left only a note on one of its stacks.
    fn owns(&self, thread: u64, monitor: u64, object: Option<u64>) -> Option<bool> {
        const ANONYMOUS: u64 = 1;
        let is_on_stack = |address: u64| {
            let depth = self.of_thread(thread, "_stack_base")?.wrapping_sub(address);
            Some(depth <= self.of_thread(thread, "_stack_size")?)
        };
        match (
            self.word(monitor, "ObjectMonitor::_owner")?,
            self.of_thread(thread, "_monitor_owner_id"),
        ) {
            (ANONYMOUS, _) => match self.word(monitor, "ObjectMonitor::_stack_locker") {
                Some(note @ 1..) => is_on_stack(note),
                _ => Some(self.locked_objects(thread)?.contains(&object?)),
            },
            (owner, Some(id)) => Some(owner == id),
            (owner, None) => Some(owner == thread || is_on_stack(owner)?),
        }
    }

    fn locked_objects(&self, thread: u64) -> Option<Vec<u64>> {
        const MOST: usize = 64;
        let field = |name| self.tables.get(name).ok();
        let stack = field("JavaThread::_lock_stack")?;
        // Its top is kept as an offset in the thread.
        let top = self.memory.number(thread, stack.wrapping_add(field("LockStack::_top")?), 4)?;
        let places = (stack.wrapping_add(field("LockStack::_base[0]")?)..top).step_by(8).take(MOST);
        places.map(|offset| self.memory.word(thread, offset)).collect()
    }

    fn for_lock(&self, thread: u64, all: &[u64]) -> Option<LockWait> {
        let follow = |object, field| self.objects?.follow(self.memory, self.layout, object, field);
        let object_of = |thread| self.object(self.of_thread(thread, "_threadObj")?);
        let lock = follow(object_of(thread)?, BLOCKER)?;
        let owner = follow(lock, OWNER)?;
        Some(LockWait {
            thread: self.id(thread)?,
            kind: "java-lock",
            name: self.name(Some(lock), lock),
            owner: all
                .iter()
                .find(|&&other| object_of(other) == Some(owner))
                .and_then(|&it| self.id(it)),
            may_time_out: true,
        })
    }
}
