# shellcheck shell=bash

# Runs two functions at once and waits for both. The second's output is shown after the first's.
# Unlike a background job, a pipeline heeds Ctrl-C, and fails if either side does. The caller must
# set errexit and pipefail, and must not call this in a condition, where errexit is off.
together() {
    "$2" 2>&1 | (
        trap cat EXIT
        ("$1" </dev/null)
    )
}
