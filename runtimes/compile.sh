#!/bin/sh
# compile.sh COMMAND [PATTERN...]
#
# Runs a compiler in the call's working directory. The guest never compiles one source twice, which
# is wrong once the build may have read helper files: those below that match a pattern. So where
# there are any, this asks to be run again by leaving .recheck, and compares them itself.
build=${0%/*}
command=$1
shift

helpers=
if [ $# -gt 0 ]; then
    for pattern; do
        shift
        set -- "$@" -o -name "$pattern"
    done
    shift
    helpers=$(find . \( -name '.?*' -o -name node_modules -o -path ./go/pkg \) -prune \
        -o \( "$@" \) -exec cksum {} + 2>/dev/null)
fi

if [ -z "$helpers" ] && [ ! -e "$build/.recheck" ]; then
    eval "$command"
    exit
fi

helpers=$(printf '%s\n' "$PWD" "$helpers" | cksum)
if [ -s "$build/.recheck" ] && [ "$helpers" = "$(cat "$build/.recheck")" ]; then
    exit 0
fi
: >"$build/.recheck"
(eval "$command") && echo "$helpers" >"$build/.recheck"
