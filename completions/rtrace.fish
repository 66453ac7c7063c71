# Completion for rtrace in fish. rtrace works out the answers, and fish quotes them.

function __rtrace_complete
    set -l before (commandline -opc)
    set -l typed (commandline -ct | string collect --allow-empty)

    set -l program (string replace -r '^~/' ~/ -- $before[1])
    command -q -- $program; or set program rtrace
    command -q -- $program; or return
    set -l words (string escape -- $before) $typed
    set -l reply (command $program completions fish --cursor (count $before) -- $words 2>/dev/null)

    switch "$reply[1]"
        case words stems
            string join \n -- $reply[2..]
        case files
            # A command without completions of its own gets fish's files.
            complete -C "__rtrace_no_such_command $typed"
        case folders
            __fish_complete_directories $typed
        case command
            set -l first (math $reply[2] + 1)
            complete -C "$words[$first..-1]"
    end
end

complete -c rtrace -e
complete -c rtrace -f -a '(__rtrace_complete)'

# fish's completion for sudo takes any -e for sudo's own, and then offers only files.
complete -c sudo -x -a '(__fish_complete_sudo_subcommand)' \
    -n 'functions -q __fish_complete_sudo_subcommand; and __fish_seen_subcommand_from rtrace'
