# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_rtrace_global_optspecs
    string join \n buildid-dir= e/event= no-syscalls pf= p/pid= tid= a/all-cpus cgroup= uid= cpu= f/follow-forks no-inherit u/user= E/env= k/stack-traces call-graph= max-stack= min-stack= P/trace-path= z/successful-only Z/failure duration= max-events= delay= switch-on= switch-off= o/output= format= fields= color= s/string-limit= x/strings-in-hex y/decode-fds t r/relative-timestamps T/syscall-times q/quiet c/summary-only C summary with-summary errno-summary m/mmap-pages= clockid= engine= v h/help V/version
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
complete -c rtrace -n "__fish_rtrace_needs_command" -l min-stack -d 'Show only events with at least this many frames' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s P -l trace-path -d 'Show only calls that name this path, or use a descriptor for it' -r -F
complete -c rtrace -n "__fish_rtrace_needs_command" -l duration -d 'Show only calls that take at least this long' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l max-events -d 'Stop tracing after this many events' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l delay -d 'Show nothing for this long at the start' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l switch-on -d 'Show nothing until this event happens' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l switch-off -d 'Show nothing after this event happens' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s o -l output -d 'Write the trace here, not to standard error; - is standard output' -r -F
complete -c rtrace -n "__fish_rtrace_needs_command" -l format -d 'How events are written' -r -f -a "text\t'One line per event, with its time, duration and thread'
strace\t'What `strace -f -o FILE` writes'
json\t'One JSON object per line'
csv\t'A header, then one row per event'"
complete -c rtrace -n "__fish_rtrace_needs_command" -l fields -d 'The columns of --format csv, such as comm,tid,cpu,time,event,ip,sym' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c rtrace -n "__fish_rtrace_needs_command" -s s -l string-limit -d 'Show at most this many bytes of a string and items of an array' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -s m -l mmap-pages -d 'The size of every ring, in pages or with a unit such as 16M' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l clockid -d 'The clock: monotonic, boottime or tai; without system calls also monotonic_raw or realtime' -r
complete -c rtrace -n "__fish_rtrace_needs_command" -l engine -d 'How events are captured' -r -f -a "auto\t''
kernel\t''"
complete -c rtrace -n "__fish_rtrace_needs_command" -l no-syscalls -d 'Show no system calls, only the other events'
complete -c rtrace -n "__fish_rtrace_needs_command" -s a -l all-cpus -d 'Trace every process but rtrace and those that read its output'
complete -c rtrace -n "__fish_rtrace_needs_command" -s f -l follow-forks -d 'Follow children and threads, which is the default'
complete -c rtrace -n "__fish_rtrace_needs_command" -l no-inherit -d 'Do not follow new children and threads'
complete -c rtrace -n "__fish_rtrace_needs_command" -s k -l stack-traces -d 'Show each event\'s stack, as --call-graph dwarf does'
complete -c rtrace -n "__fish_rtrace_needs_command" -s z -l successful-only -d 'Show only calls that succeed'
complete -c rtrace -n "__fish_rtrace_needs_command" -s Z -l failure -d 'Show only calls that fail'
complete -c rtrace -n "__fish_rtrace_needs_command" -s x -l strings-in-hex -d 'Write strings with binary bytes in hexadecimal; twice, all strings'
complete -c rtrace -n "__fish_rtrace_needs_command" -s y -l decode-fds -d 'Show the path behind each descriptor; twice, also socket addresses and devices'
complete -c rtrace -n "__fish_rtrace_needs_command" -s t -d 'Show the time of day; twice, with microseconds; three times, since the epoch'
complete -c rtrace -n "__fish_rtrace_needs_command" -s r -l relative-timestamps -d 'Show the time since the previous event'
complete -c rtrace -n "__fish_rtrace_needs_command" -s T -l syscall-times -d 'Show each call\'s duration in --format strace; the other formats always do'
complete -c rtrace -n "__fish_rtrace_needs_command" -s q -l quiet -d 'Say nothing about attaching; twice, nothing about exits either'
complete -c rtrace -n "__fish_rtrace_needs_command" -s c -l summary-only -d 'Show only a summary of counts and times'
complete -c rtrace -n "__fish_rtrace_needs_command" -s C -d 'Show the trace, then that summary'
complete -c rtrace -n "__fish_rtrace_needs_command" -l summary -d 'Show only a summary, per thread and in total'
complete -c rtrace -n "__fish_rtrace_needs_command" -l with-summary -d 'Show the trace, then a summary per thread and in total'
complete -c rtrace -n "__fish_rtrace_needs_command" -l errno-summary -d 'Count each error by name in the summary'
complete -c rtrace -n "__fish_rtrace_needs_command" -s v -d 'Show the ring sizes; twice, also every perf event that is opened'
complete -c rtrace -n "__fish_rtrace_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c rtrace -n "__fish_rtrace_needs_command" -s V -l version -d 'Print version'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "probe" -d 'Define, list and delete lasting probes; list functions and variables'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "list" -d 'List what can be traced'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "buildid-cache" -d 'Manage the build-id cache, which perf shares'
complete -c rtrace -n "__fish_rtrace_needs_command" -a "completions" -d 'Print the completion script for a shell'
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
complete -c rtrace -n "__fish_rtrace_using_subcommand completions" -l buildid-dir -d 'The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]' -r -f -a "(__fish_complete_directories)"
complete -c rtrace -n "__fish_rtrace_using_subcommand completions" -s h -l help -d 'Print help'
