#!/bin/sh
# Stands in for a program such as `aws` on a launcher's PATH, and skips it once the script has trained.
# What a Python process starts is left to the harness, which knows whether a loader needs it.
name=${0##*/}
if [ -z "$AUTOTUNE_LINEAGE" ] && [ -e "$AUTOTUNE_LAUNCH_MARK" ]; then
    printf '{"type":"held_back","line":null,"what":"the program `%s` in the launcher"}\n' "$name" \
        >>"$AUTOTUNE_FILE_NOTES"
    exit 0
fi
shims=${0%/*}
case ":$PATH" in
*":$shims:"*) PATH=${PATH%%"$shims:"*}${PATH#*"$shims:"} ;;
*) exit 127 ;;
esac
exec "$name" "$@"
