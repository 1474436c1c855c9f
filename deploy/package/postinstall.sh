#!/bin/sh
# Starts and restarts nothing: a machine may run either role, and a cluster is
# upgraded one server at a time.
set -eu

getent group apogee >/dev/null || groupadd --system apogee
getent passwd apogee >/dev/null ||
	useradd --system --gid apogee --home-dir /var/lib/apogee --no-create-home --shell /usr/sbin/nologin apogee
[ -d /var/lib/apogee ] || install -d -m 0750 -o apogee -g apogee /var/lib/apogee

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
