#!/bin/sh
# Usage: start-valkey.sh CONFIG_DIR GATE_PASSWORD_FILE WORKER_PASSWORD_FILE [VALKEY_OPTION...]
set -eu

# Valkey takes a password's hash in its place, so no character of a password needs escaping.
digest() {
    password=$(cat "$1")
    [ -n "$password" ] || { echo "$1 holds no password" >&2; exit 1; }
    printf %s "$password" | sha256sum | cut -d ' ' -f 1
}

config=$1
gate=$(digest "$2")
worker=$(digest "$3")
shift 3
users=$(mktemp)
sed -e "s/>GATE_PASSWORD/#$gate/" -e "s/>WORKER_PASSWORD/#$worker/" "$config/users.acl" > "$users"
# Protected mode is for a server without passwords. Here every user that is on has one.
exec valkey-server "$config/valkey.conf" --aclfile "$users" --protected-mode no "$@"
