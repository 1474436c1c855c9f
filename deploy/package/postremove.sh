#!/bin/sh
# Even a purge keeps the messages in /var/lib/apogee, and the user that owns them.
set -eu

if [ "$1" = purge ] && [ -d /var/lib/apogee ]; then
	rmdir /var/lib/apogee 2>/dev/null || echo "apogee: the data in /var/lib/apogee is kept"
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
