#!/bin/sh
set -eu

# For a removal, as against an upgrade, dpkg passes "remove" and rpm passes 0.
case $1 in
remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl disable --now apogee-broker.service apogee-namesrv.service
	fi
	;;
esac
