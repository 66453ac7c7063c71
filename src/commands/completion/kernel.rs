//! The kernel's tracepoints, probes and functions, as far as this user may see them.

use std::io::{BufRead, BufReader};

use crate::os::kallsyms;
use crate::os::tracefs::{TRANSIENT_PREFIX, Tracefs};

/// Long-standing tracepoints, for a user who may not read the kernel's list.
const COMMON_TRACEPOINTS: [(&str, &str); 14] = [
    ("block", "block_bio_queue block_rq_complete block_rq_insert block_rq_issue"),
    ("filemap", "mm_filemap_add_to_page_cache mm_filemap_delete_from_page_cache"),
    ("irq", "irq_handler_entry irq_handler_exit softirq_entry softirq_exit softirq_raise"),
    ("kmem", "kfree kmalloc kmem_cache_alloc kmem_cache_free mm_page_alloc mm_page_free"),
    ("net", "net_dev_queue net_dev_xmit netif_receive_skb netif_rx"),
    ("raw_syscalls", "sys_enter sys_exit"),
    (
        "sched",
        "sched_migrate_task sched_process_exec sched_process_exit sched_process_fork \
         sched_process_wait sched_stat_runtime sched_switch sched_wakeup sched_wakeup_new \
         sched_waking",
    ),
    ("signal", "signal_deliver signal_generate"),
    ("skb", "consume_skb kfree_skb"),
    ("sock", "inet_sock_set_state"),
    ("task", "task_newtask task_rename"),
    ("tcp", "tcp_destroy_sock tcp_probe tcp_receive_reset tcp_retransmit_skb tcp_send_reset"),
    ("timer", "hrtimer_cancel hrtimer_expire_entry hrtimer_start timer_expire_entry timer_start"),
    ("workqueue", "workqueue_execute_end workqueue_execute_start workqueue_queue_work"),
];

/// Each as `GROUP:NAME`. Lasting probes are among them.
pub fn events() -> Vec<String> {
    Tracefs::open().and_then(|tracefs| tracefs.events()).unwrap_or_else(|_| {
        let of = |(group, names): (&'static str, &'static str)| {
            names.split(' ').map(move |name| format!("{group}:{name}"))
        };
        COMMON_TRACEPOINTS.into_iter().flat_map(of).collect()
    })
}

pub fn lasting_probes() -> Vec<String> {
    let all = Tracefs::open().and_then(|tracefs| tracefs.definitions()).unwrap_or_default();
    let lasting = all.iter().filter(|found| !found.group.starts_with(TRANSIENT_PREFIX));
    lasting.map(|found| format!("{}:{}", found.group, found.name)).collect()
}

/// Those that start with `typed`. Anyone may read the names in kallsyms.
pub fn functions(typed: &str) -> Vec<String> {
    // All of them are tens of thousands, which takes a shell seconds and helps nobody.
    if typed.is_empty() {
        return Vec::new();
    }
    let Ok(file) = std::fs::File::open("/proc/kallsyms") else { return Vec::new() };
    let (mut reader, mut line, mut found) = (BufReader::new(file), String::new(), Vec::new());
    while reader.read_line(&mut line).is_ok_and(|size| size > 0) {
        let mut words = line.split_ascii_whitespace().skip(1);
        if let (Some("t" | "T" | "w" | "W"), Some(name)) = (words.next(), words.next())
            && name.starts_with(typed)
            && !kallsyms::is_preamble(name)
        {
            found.push(name.into());
        }
        line.clear();
    }
    found
}
