#!/bin/bash
# Made the files in this folder, with the keepwatch of commit 0eeb67e, whose schema
# is version 1. They stand for what users have on disk, so do not make them again
# with a later one.
#
# usage: generate.sh KEEPWATCH URL_OF_AN_EMPTY_POSTGRESQL_DATABASE
set -eu
keepwatch=$1 out=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
trap 'kill -9 $(jobs -p) 2>/dev/null || :; rm -r "$PWD"' EXIT

serve() {
	"$keepwatch" serve --db "$db" --node hub --mqtt 127.0.0.1:0 --http 127.0.0.1:0 >addresses &
	broker=$!
	sleep 2
	port=$(awk -F: '/^MQTT/ { print $2 }' addresses)
	http=$(awk '/^Dashboard/ { print $2 }' addresses)
}

# connect ID KEEPALIVE opens a connection that stays silent. ID has four letters.
connect() {
	exec {socket}<>"/dev/tcp/127.0.0.1/$port"
	printf "\x10\x10\0\4MQTT\4\2\0\x$(printf %02x "$2")\0\4$1" >&$socket
	sleep 0.3
}

record() {
	db=$2
	serve
	mosquitto_pub -h 127.0.0.1 -p "$port" -i tidy -t t -m m
	mosquitto_pub -h 127.0.0.1 -p "$port" -i gone -t t -m m
	connect mute 1
	connect kick 60
	connect stay 60
	"$keepwatch" kick kick --http "$http"
	"$keepwatch" forget gone --http "$http"
	"$keepwatch" lock acquire gate --owner bob --http "$http"
	"$keepwatch" lock revoke gate --http "$http"
	"$keepwatch" lock acquire door --owner ann --ttl 24h --http "$http"
	sleep 2
	kill -STOP $broker && sleep 3 && kill -CONT $broker && sleep 1
	kill $broker && wait $broker

	serve
	connect stay 60
	sleep 1
	kill -9 $broker && sleep 9 # until the run counts as dead
	for answer in sessions timeouts devices; do
		"$keepwatch" $answer --db "$db" --format json >"$out/$1-$answer.json"
	done
}

record sqlite audit.db
sqlite3 audit.db 'PRAGMA wal_checkpoint'
cp audit.db "$out/audit.sqlite"
record postgres "$2"
pg_dump --no-owner --inserts "$2" | grep -Ev '^(--|\\|$)' >"$out/audit.sql"
