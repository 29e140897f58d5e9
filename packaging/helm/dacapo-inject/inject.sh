#!/bin/sh
# Helm 4 drops a plugin's stderr, even after a failure, so errors and warnings go straight to Helm's own.
stderr=/proc/$PPID/fd/2
if (: >>"$stderr") 2>/dev/null; then
    exec 2>>"$stderr"
fi
exec dacapo inject "$@"
