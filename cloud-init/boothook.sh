#!/bin/sh
PATH=$PATH:/usr/bin:/usr/local/bin:/opt/bin
command -v bootseal-agent >/dev/null || exit 0
exec bootseal-agent boot <<'TICKET'
@TICKET@
TICKET
