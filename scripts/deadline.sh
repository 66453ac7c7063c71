# shellcheck shell=bash

# Sourced first, this runs the script again under a deadline of an hour.
# A script that another one calls comes under that one's. Each test has a shorter one of its own.
if [ -z "${RTRACE_SCRIPT_DEADLINE:-}" ]; then
    export RTRACE_SCRIPT_DEADLINE=60m
    exec timeout --verbose --kill-after 10 "$RTRACE_SCRIPT_DEADLINE" "$BASH" "$0" "$@"
fi
