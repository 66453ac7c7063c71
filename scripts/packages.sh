# shellcheck shell=bash

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo -E)

lists_are_fresh=false
update_lists() {
    "$lists_are_fresh" || "${as_root[@]}" apt-get update -qq
    lists_are_fresh=true
}

# Installs those of the Debian packages that are missing.
install_packages() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    update_lists
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}
