# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_rtrace_global_optspecs
    string join \n buildid-dir= e/event= no-syscalls pf= p/pid= tid= a/all-cpus cgroup= uid= cpu= f/follow-forks no-inherit u/user= E/env= k/stack-traces call-graph= max-stack= P/trace-path= delay= switch-on= switch-off= o/output= format= fields= s/string-limit= y/decode-fds q/quiet min-stack= z/successful-only Z/failure duration= max-events= color= x/strings-in-hex t r/relative-timestamps T/syscall-times summary with-summary errno-summary c/summary-only C m/mmap-pages= clockid= engine= v h/help V/version
end

function __fish_rtrace_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_rtrace_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_rtrace_using_subcommand
    set -l cmd (__fish_rtrace_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c rtrace -n "__fish_rtrace_needs_command" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_needs_command" -s e -l event -d 'Trace these events; see below' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l pf -d 'Also trace page faults: =maj (the default), =min or =all' -r -f -a "maj\t''
min\t''
all\t''"
complete -c rtrace -n "__fish_rtrace_needs_command" -s p -l pid -d 'Attach to running processes, with all their threads' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l tid -d 'Attach to single threads' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l cgroup -d 'Trace the processes in this cgroup and below it' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_needs_command" -l uid -d 'Trace the processes of this user' -r -f -a "(__fish_complete_users)"
complete -c rtrace -n "__fish_rtrace_needs_command" -l cpu -d 'Trace only on these CPUs, such as 0,2-5; alone, every process there' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s u -l user -d 'Run the command as this user' -r -f -a "(__fish_complete_users)"
complete -c rtrace -n "__fish_rtrace_needs_command" -s E -l env -d 'Set a variable for the command, or without =VALUE remove it' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l call-graph -d 'How stacks are taken (dwarf, fp or no), and how much of each is copied' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l max-stack -d 'Show at most this many frames' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s P -l trace-path -d 'Show only calls that name this path, or use a descriptor for it' -r -F
complete -c rtrace -n "__fish_rtrace_needs_command" -l delay -d 'Show nothing for this long at the start' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l switch-on -d 'Show nothing until this event happens' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l switch-off -d 'Show nothing after this event happens' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s o -l output -d 'Write the trace here, not to standard error; - is standard output' -r -F
complete -c rtrace -n "__fish_rtrace_needs_command" -l format -d 'How events are written' -r -f -a "text\t'One line per event, with its time, duration and thread'
strace\t'What `strace -f -o FILE` writes'
json\t'One JSON object per line'
csv\t'A header, then one row per event'"
complete -c rtrace -n "__fish_rtrace_needs_command" -l fields -d 'The columns of --format csv, such as comm,tid,cpu,time,event,ip,sym' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s s -l string-limit -d 'Show at most this many bytes of a string and items of an array' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l min-stack -d 'Show only events with at least this many frames' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l duration -d 'Show only calls that take at least this long' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l max-events -d 'Stop tracing after this many events' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c rtrace -n "__fish_rtrace_needs_command" -s m -l mmap-pages -d 'The size of every ring, in pages or with a unit such as 16M' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l clockid -d 'The clock: monotonic, boottime or tai; without system calls also monotonic_raw or realtime' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l engine -d 'How events are captured' -r -f -a "auto\t''
kernel\t''"
complete -c rtrace -n "__fish_rtrace_needs_command" -l no-syscalls -d 'Show no system calls, only the other events'
complete -c rtrace -n "__fish_rtrace_needs_command" -s a -l all-cpus -d 'Trace every process but rtrace and those that read its output'
complete -c rtrace -n "__fish_rtrace_needs_command" -s f -l follow-forks -d 'Follow children and threads, which is the default'
complete -c rtrace -n "__fish_rtrace_needs_command" -l no-inherit -d 'Do not follow new children and threads'
complete -c rtrace -n "__fish_rtrace_needs_command" -s k -l stack-traces -d 'Show each event\'s stack, as --call-graph dwarf does'
complete -c rtrace -n "__fish_rtrace_needs_command" -s y -l decode-fds -d 'Show the path behind each descriptor; twice, also socket addresses and devices'
complete -c rtrace -n "__fish_rtrace_needs_command" -s q -l quiet -d 'Say nothing about attaching; twice, nothing about exits either'
complete -c rtrace -n "__fish_rtrace_needs_command" -s z -l successful-only -d 'Show only calls that succeed'
complete -c rtrace -n "__fish_rtrace_needs_command" -s Z -l failure -d 'Show only calls that fail'
complete -c rtrace -n "__fish_rtrace_needs_command" -s x -l strings-in-hex -d 'Write strings with binary bytes in hexadecimal; twice, all strings'
complete -c rtrace -n "__fish_rtrace_needs_command" -s t -d 'Show the time of day; twice, with microseconds; three times, since the epoch'
complete -c rtrace -n "__fish_rtrace_needs_command" -s r -l relative-timestamps -d 'Show the time since the previous event'
complete -c rtrace -n "__fish_rtrace_needs_command" -s T -l syscall-times -d 'Show each call\'s duration in --format strace; the other formats always do'
complete -c rtrace -n "__fish_rtrace_needs_command" -l summary -d 'Show only a summary, per thread and in total'
complete -c rtrace -n "__fish_rtrace_needs_command" -l with-summary -d 'Show the trace, then a summary per thread and in total'
complete -c rtrace -n "__fish_rtrace_needs_command" -l errno-summary -d 'Count each error by name in the summary'
complete -c rtrace -n "__fish_rtrace_needs_command" -s c -l summary-only -d 'Show only a summary of counts and times'
complete -c rtrace -n "__fish_rtrace_needs_command" -s C -d 'Show the trace, then that summary'
complete -c rtrace -n "__fish_rtrace_needs_command" -s v -d 'Show the ring sizes; twice, also every perf event that is opened'
complete -c rtrace -n "__fish_rtrace_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c rtrace -n "__fish_rtrace_needs_command" -s V -l version -d 'Print version'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "record" -d 'Record events in a perf.data file'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "script" -d 'Show the events of a recording'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "report" -d 'Sum up a recording, as tables or as a picture'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "inject" -d 'Copy a recording, adding what perf needs to name JIT code'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "probe" -d 'Define, list and delete lasting probes; list functions and variables'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "list" -d 'List what can be traced'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "buildid-cache" -d 'Manage the build-id cache, which perf shares'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "doctor" -d 'Say what this machine and user can trace, and how to allow the rest'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "completions" -d 'Print the completion script for a shell'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s e -l event -d 'Record these events, as rtrace --help describes them [default: all system calls]' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s o -l output -d 'The recording; - is standard output' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s F -l freq -d 'Take about so many samples a second of each counter; without -e, of cpu-clock' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s c -l count -d 'Record one in so many occurrences of each event' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s p -l pid -d 'Attach to running processes, with all their threads' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s t -l tid -d 'Attach to single threads' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s G -l cgroup -d 'Record the processes in this cgroup and below it' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s u -l uid -d 'Record the processes of this user' -r -f -a "(__fish_complete_users)"
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s C -l cpu -d 'Record only on these CPUs, such as 0,2-5' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -l call-graph -d 'How stacks are taken (dwarf, fp or no), and how much of each is copied' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -l max-stack -d 'Keep at most this many frames' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s s -l string-limit -d 'Copy at most this many bytes of a string and items of an array' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s m -l mmap-pages -d 'The size of every ring, in pages or with a unit such as 16M' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s k -l clockid -d 'The clock: monotonic, boottime or tai; without system calls also monotonic_raw or realtime' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -l engine -d 'How events are captured' -r -f -a "auto\t''
kernel\t''"
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s a -l all-cpus -d 'Record every process'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s i -l no-inherit -d 'Do not follow new children and threads'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s g -d 'Record each event\'s stack, by frame pointers'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s y -l decode-fds -d 'Record the path behind each descriptor; twice, show socket addresses and devices too'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s R -l raw-samples -d 'Record each event\'s raw data, which is always done'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s N -l no-buildid-cache -d 'Add nothing to the build-id cache'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s q -l quiet -d 'Say nothing but what goes wrong'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s v -d 'Show the ring sizes; twice, also every perf event that is opened'
complete -c rtrace -n "__fish_rtrace_using_subcommand record" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s i -l input -d 'The recording; - is standard input [default: a pipe on standard input, or perf.data]' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s e -l event -d 'Only the events with these names, which may be globs' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s c -l comms -d 'Only the threads with these names' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l pid -d 'Only these processes' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l tid -d 'Only these threads' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s C -l cpu -d 'Only these CPUs, such as 0,2-5' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l max-stack -d 'Use at most this many frames of a stack' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s o -l output -d 'Write here, not to standard output' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l format -d 'How events are written [default: as perf script writes them]' -r -f -a "text\t'One line per event, with its time, duration and thread'
strace\t'What `strace -f -o FILE` writes'
json\t'One JSON object per line'
csv\t'A header, then one row per event'"
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s F -l fields -d 'The columns of --format csv; or else from comm, pid, tid, cpu, time, period, event, trace, addr, ip, sym, symoff, dso and srcline, where +NAME adds one and -NAME removes one' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s s -l string-limit -d 'Show fewer bytes of a system call\'s strings than were recorded' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l min-stack -d 'Show only events with at least this many frames' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l duration -d 'Show only calls that take at least this long' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l max-events -d 'Stop tracing after this many events' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s f -l force -d 'Accepted for perf\'s sake: rtrace reads any recording that you may read'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s D -l dump-raw-trace -d 'Dump every record as it is stored'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s G -l hide-call-graph -d 'Show no stacks'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l no-inline -d 'In perf\'s layout, leave out inlined frames'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l ns -d 'In perf\'s layout, show times in nanoseconds'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s y -l decode-fds -d 'Twice, also show socket addresses and devices, if -y was recorded'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s z -l successful-only -d 'Show only calls that succeed'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s Z -l failure -d 'Show only calls that fail'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s x -l strings-in-hex -d 'Write strings with binary bytes in hexadecimal; twice, all strings'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s t -d 'Show the time of day; twice, with microseconds; three times, since the epoch'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s r -l relative-timestamps -d 'Show the time since the previous event'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s T -l syscall-times -d 'Show each call\'s duration in --format strace; the other formats always do'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l summary -d 'Show only a summary, per thread and in total'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l with-summary -d 'Show the trace, then a summary per thread and in total'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -l errno-summary -d 'Count each error by name in the summary'
complete -c rtrace -n "__fish_rtrace_using_subcommand script" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s i -l input -d 'The recording; - is standard input [default: a pipe on standard input, or perf.data]' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s e -l event -d 'Only the events with these names, which may be globs' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s c -l comms -d 'Only the threads with these names' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l pid -d 'Only these processes' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l tid -d 'Only these threads' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s C -l cpu -d 'Only these CPUs, such as 0,2-5' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l max-stack -d 'Use at most this many frames of a stack' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s o -l output -d 'Write here, not to standard output' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l format -d 'What to make' -r -f -a "text\t'Tables of overhead and latency'
folded\t'One line per stack, with its count'
flamegraph\t'An interactive SVG picture'
perfetto\t'A trace for ui.perfetto.dev'"
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s s -l sort -d 'What tells rows apart, from comm, pid, tid, module, symbol and event [default: comm,module,symbol]' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s g -l call-graph -d 'Show a tree under each row: caller (from the outermost frame down) or callee (from the row\'s function up), and the least percentage shown [default: caller,0.5]' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l weight -d 'What an event counts for [default: period in text, and samples in pictures]' -r -f -a "samples\t''
period\t''
duration\t''"
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l percent-limit -d 'Leave out the rows below this percentage' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s f -l force -d 'Accepted for perf\'s sake: rtrace reads any recording that you may read'
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l children -d 'Give every function on a stack a row, with the share of all that it called'
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l stdio -d 'Write text, which is the default'
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -l no-children
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s n -l show-nr-samples
complete -c rtrace -n "__fish_rtrace_using_subcommand report" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -s i -l input -d 'The recording; - is standard input [default: a pipe on standard input, or perf.data]' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -s o -l output -d 'The copy; - is standard output' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -s j -l jit -d 'Write an ELF file beside the copy for each JIT function that has samples, and map it'
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -s b -l build-ids -d 'Add the build-ids of the mapped files, and put those files in the build-id cache'
complete -c rtrace -n "__fish_rtrace_using_subcommand inject" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s x -l exec -d 'The program or library; without it, the kernel' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s a -l add -d 'Define this probe' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s l -l list -d 'List the lasting probes' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s d -l del -d 'Delete the lasting probes that match' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s F -l funcs -d 'List the functions that can be probed' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s V -l vars -d 'List the variables that can be fetched at a function or line' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -l cache -d 'With --list, list the probes in the build-id cache instead'
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s q -l quiet -d 'Say nothing on success'
complete -c rtrace -n "__fish_rtrace_using_subcommand probe" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand list" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand list" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s a -l add -d 'Store these files, with their SDT markers' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s r -l remove -d 'Remove the current build of these files' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s p -l purge -d 'Remove every build of these files' -r -F
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l keep -d 'All but the newest N of each path' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l older-than -d 'Those added longer ago than this, such as 30d' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l max-size -d 'The oldest, until the rest fit in this, such as 2G' -r
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s P -l purge-all -d 'Remove everything'
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s l -l list -d 'List each build-id and its path'
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l prune -d 'Remove the builds that any of the next three rules picks'
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -l dry-run -d 'Only say what would be removed'
complete -c rtrace -n "__fish_rtrace_using_subcommand buildid-cache" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand doctor" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c rtrace -n "__fish_rtrace_using_subcommand completions" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand completions" -s h -l help -d 'Print help'
