# Completion for rtrace in bash. rtrace works out the answers, already quoted.

_rtrace() {
    # bash splits words at : and =, so the pieces that touch are joined again.
    local line=$COMP_LINE words=() starts=() cursor=0 typed='' index piece
    for index in "${!COMP_WORDS[@]}"; do
        piece=${COMP_WORDS[index]}
        if [[ $index == 0 || $line == [[:space:]]* || -z $piece ]]; then
            words+=('')
            starts+=("$index")
        fi
        [[ -n $piece ]] && line=${line#"${line%%[![:space:]]*}"}
        if ((index == COMP_CWORD)); then
            local before=$((COMP_POINT - ${#COMP_LINE} + ${#line}))
            cursor=$((${#words[@]} - 1))
            typed=${words[cursor]}${piece:0:before > 0 ? before : 0}
        fi
        words[-1]+=$piece
        line=${line:${#piece}}
    done
    words[cursor]=$typed

    local program=${words[0]/#\~\//$HOME/} reply
    type -P -- "$program" >/dev/null || program=rtrace
    mapfile -t reply < <(command "$program" completions bash --cursor "$cursor" \
        --breaks="$COMP_WORDBREAKS" -- "${words[@]}" 2>/dev/null)

    COMPREPLY=()
    case ${reply[0]-} in
    words) COMPREPLY=("${reply[@]:1}") ;;
    stems)
        COMPREPLY=("${reply[@]:1}")
        compopt -o nospace 2>/dev/null
        ;;
    files) compopt -o default 2>/dev/null ;;
    folders) compopt -o dirnames 2>/dev/null ;;
    command)
        if declare -F _comp_command_offset >/dev/null; then
            _comp_command_offset "${starts[reply[1]]}"
        elif declare -F _command_offset >/dev/null; then
            _command_offset "${starts[reply[1]]}"
        elif ((reply[1] == cursor)); then
            compopt -o filenames 2>/dev/null
            mapfile -t COMPREPLY < <(compgen -c -- "$typed")
        else
            compopt -o default 2>/dev/null
        fi
        ;;
    esac
    return 0
}

complete -F _rtrace rtrace
