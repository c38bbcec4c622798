#!/bin/sh
# Stands in for systemctl on the two peers of hosts.sh, which have no init. It starts
# their stores and their server, from the files that the guide wrote, and ignores the rest.
set -eu

keep_running() {
	setsid --fork sh -c 'while :; do "$@"; sleep 2; done' sh "$@" </dev/null >>"/var/log/$unit.log" 2>&1
}

case $* in
'start '* | 'enable --now '*) ;;
*) exit ;;
esac
for unit; do
	case $unit in
	rekindle-nats) keep_running nats-server --config /etc/rekindle/nats.conf ;;
	redis-server) keep_running redis-server /etc/redis/redis.conf ;;
	redis-sentinel) keep_running redis-sentinel /etc/redis/sentinel.conf ;;
	rekindle-server) keep_running sh -ac '. /etc/rekindle/rekindle.env; . /etc/rekindle/server.env; exec rekindle server' ;;
	esac
done
