# shellcheck shell=sh disable=SC2154
# Runs the lines of `hostcap maintain` on a host. The caller sets mark, plan, run, verb, name, lines
# and uri. The answer is the mark and a word, and then any output.

answer() { printf '\n%s %s\n' "$mark" "$1"; }

# The folder says which run has the plan, and which of its jobs have been started.
claim() {
    folder=/tmp/hostcap-plan-$plan
    mkdir -m 700 "$folder" 2>/dev/null
    # shellcheck disable=SC3067 # dash, bash and BusyBox all have -O
    if [ -O "$folder" ] && [ ! -h "$folder" ]; then ln -s "$run" "$folder/run" 2>/dev/null; fi
    # shellcheck disable=SC3067
    [ -O "$folder" ] && [ "$(readlink "$folder/run")" = "$run" ]
}

# A job outlives the connection. Making a link is atomic, so no job starts twice.
launch() {
    # shellcheck disable=SC2016
    sh -c 'trap "" HUP; ln -s $$ "$0.pid" || exit; sh -c "$1" >"$0.log" 2>&1; echo $? >"$0.status"' \
        "$job" "$lines" >/dev/null 2>&1 &
    until [ -h "$job.pid" ] || ! kill -0 $! 2>/dev/null; do sleep 0.1; done
    answer 0
}

# The link that a poll makes keeps a late launch from starting the job.
poll() {
    ln -s never "$job.pid" 2>/dev/null
    pid=$(readlink "$job.pid")
    if [ "${pid:-never}" = never ]; then
        answer unknown
    elif grep -qsF -- "$job" "/proc/$pid/cmdline"; then
        answer running
    else
        answer "$(cat "$job.status" 2>/dev/null || echo killed)"
        tail -n 3 "$job.log"
    fi
}

main() {
    export LIBVIRT_DEFAULT_URI="$uri" PATH="$PATH:/usr/sbin"
    claim || { answer taken && return; }
    job=$folder/$name
    case $verb in
        launch) launch ;;
        poll) poll ;;
        release) rm -r "$folder" && answer 0 ;;
        *)
            output=$(sh -c "$lines" 2>&1)
            answer $?
            printf '%s\n' "$output" | tail -n 3
            ;;
    esac
}

main </dev/null
