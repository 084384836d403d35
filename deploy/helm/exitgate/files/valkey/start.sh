#!/bin/sh
# Usage: start.sh GATE_PASSWORD_FILE WORKER_PASSWORD_FILE [VALKEY_OPTION...]
set -eu

# Valkey takes a password's hash in its place, so no character of a password needs escaping.
digest() {
    password=$(cat "$1")
    [ -n "$password" ] || { echo "$1 holds no password" >&2; exit 1; }
    printf %s "$password" | sha256sum | cut -d ' ' -f 1
}

config=$(dirname "$0")
gate=$(digest "$1")
worker=$(digest "$2")
shift 2
users=$(mktemp)
sed -e "s/>GATE_PASSWORD/#$gate/" -e "s/>WORKER_PASSWORD/#$worker/" "$config/users.acl" > "$users"
# Protected mode is for a server without passwords. Here every user that is on has one.
exec valkey-server "$config/valkey.conf" --aclfile "$users" --protected-mode no "$@"
