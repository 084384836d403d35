#!/bin/sh
# Fills the volumes that hold secrets. What exists is kept. The files are readable by all, because the
# services run as different users: a secret is guarded by which services mount its volume.
set -eu

random() {
    python -c 'import secrets; print(secrets.token_hex(32))'
}

for user in gate worker; do
    [ -s "/run/$user/password" ] || random > "/run/$user/password"
done

key=$(random)
sed "s/SECRET_KEY/$key/" /setup/searxng.yaml > /run/searxng/settings.yml
