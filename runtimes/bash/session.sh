#!/bin/bash
# The session driver for Bash; src/wire/driver.h has the contract.
#
# Cells are sourced at the top level, so that `declare` makes globals. They share this shell's names
# and options: hence the prefix, `builtin`, and hiding what `set -x` would say about the driver.
exec 203<&3 204>&4 3<&- 4>&-
shopt -s expand_aliases

__cell_read() {
    local field
    __cell_file='' __cell_cwd='' __cell_stdin=/dev/null __cell_env=()
    while :; do
        # A status above 128 is a late interrupt's; any other is the end of the requests.
        IFS='' builtin read -r -d '' -u 203 field || { (($? > 128)) && continue; } || builtin exit 0
        case $field in
        '') return 0 ;;
        file=*) __cell_file=${field#*=} ;;
        cwd=*) __cell_cwd=${field#*=} ;;
        stdin=*) __cell_stdin=${field#*=} ;;
        env=*) __cell_env+=("${field#*=}") ;;
        esac
    done
}

# Applies the call's variables and directory, and notes how to put the old ones back.
__cell_enter() {
    local __cell_entry __cell_name __cell_old
    __cell_undo='' __cell_origin=$PWD __cell_stopped='' __cell_status=0
    for __cell_entry in ${__cell_env[@]+"${__cell_env[@]}"}; do
        __cell_name=${__cell_entry%%=*}
        [[ $__cell_name == [A-Za-z_]* && $__cell_name != *[^A-Za-z0-9_]* ]] || continue
        __cell_old=$(builtin declare -p "$__cell_name") || __cell_old=
        __cell_undo+="builtin unset $__cell_name; ${__cell_old/#declare/builtin declare -g}"$'\n'
        builtin export "${__cell_entry?}" || :
    done
    if [[ $__cell_cwd ]] && builtin cd -- "$__cell_cwd"; then
        __cell_cwd=$PWD
    fi
}

__cell_leave() {
    if [[ $__cell_stopped ]]; then
        builtin shopt -u extdebug
        builtin set +ET "-$__cell_stopped"
        __cell_status=130
    fi
    builtin eval "$__cell_undo" || :
    if [[ $PWD == "$__cell_cwd" ]]; then
        builtin cd -- "$__cell_origin" || :
    fi
    builtin echo "done $__cell_status" >&204
}

# A trap can leave only the innermost function. But under extdebug a DEBUG trap that gives 2 is a
# `return`, so one that keeps giving it unwinds the whole cell.
__cell_interrupt() {
    [[ ${BASH_SOURCE[*]} == *"$__cell_file"* && -z $__cell_stopped ]] || return 0
    __cell_stopped=h${-//[^eET]/}
    builtin set +e
    builtin shopt -s extdebug
    builtin trap '[[ ${BASH_SOURCE[*]} != *"$__cell_file"* ]] || __cell_unwind' DEBUG
}

__cell_unwind() { return 2; }

__cell_file=none __cell_stopped=''
trap __cell_interrupt INT
echo ready >&204

while { __cell_read && __cell_enter; } 2>/dev/null; do
    # The inner loop is for a stray `break` to leave. The `||` keeps the cell's last status from
    # counting as a second failure; behind `builtin`, it does not turn `set -e` off inside the cell.
    # shellcheck disable=SC1090,SC2043
    for _ in 1; do
        builtin source "$__cell_file" <"$__cell_stdin" 2>&205 203<&- 204>&- 205>&- ||
            __cell_status=$?
    done 205>&2 2>/dev/null
    {
        [[ -z $__cell_stopped ]] || builtin trap - DEBUG
        __cell_leave
    } 2>/dev/null
done
