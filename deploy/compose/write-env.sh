#!/bin/sh
# Adds a random value to .env for each secret that docker-compose.yml needs. It changes none that is there.
set -eu
cd "$(dirname "$0")/../.."
umask 077
touch .env
[ -z "$(tail -c 1 .env)" ] || echo >> .env
for name in KAFKA_PASSWORD CLICKHOUSE_PASSWORD AUDITOR_PASSWORD ADMIN_TOKEN; do
    secret=$(od -An -N24 -tx1 /dev/urandom)
    grep -q "^$name=." .env || echo "$name=$(echo "$secret" | tr -d ' \n')" >> .env
done
echo "The secrets are in $PWD/.env."
