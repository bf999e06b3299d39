#!/usr/bin/env bash
# run_test.sh WARPWEFT_RUN CASE: checks one behaviour of warpweft-run.
# shellcheck disable=SC2016  # the ranks expand their own variables
set -euo pipefail
run=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

same() { [[ $1 == "$2" ]] || { printf 'got:\n%s\nexpected:\n%s\n' "$1" "$2" && exit 1; }; }
status_of() { "$@" >out 2>err && echo 0 || echo $?; }

eventually() {
  for _ in {1..1000}; do
    if "$@"; then return; fi
    sleep 0.01
  done
  echo "never true: $*"
  exit 1
}

has_lines() { [[ -e $1 && $(wc -l <"$1") == "$2" ]]; }

all_ended() {
  local process
  while read -r process; do [[ ! -e /proc/$process ]] || return 1; done <pids
}

case $2 in
  output)
    same "$(echo input | "$run" -n 3 --label sh -c 'echo $WARPWEFT_RANK/$WARPWEFT_SIZE $(cat)' | sort)" \
      $'[0] 0/3 input\n[1] 1/3\n[2] 2/3'
    same "$(status_of "$run" -n 2 sh -c 'printf "%s" "$1" >&2' - 'no newline') $(cat out err)" '0 no newlineno newline'
    # Lines that are written in two parts, by four ranks at once.
    "$run" -n 4 bash -c 'for i in {1..2000}; do printf "%0200d" $WARPWEFT_RANK; echo " end"; done' >out
    same "$(sort out | uniq -c | awk '{print $1, length($2), $3}' | uniq -c | xargs)" '4 2000 200 end'
    same "$({ "$run" -n 2 yes 2>/dev/null || true; } | head -1)" y
    ;;
  status)
    same "$(status_of "$run" -n 3 sh -c 'case $WARPWEFT_RANK in 1) exit 7;; 2) sleep 0.7; exit 9;; esac')" 7
    same "$(cat err)" 'warpweft-run: rank 1 exited with status 7'
    same "$(status_of "$run" -n 2 sh -c '[ $WARPWEFT_RANK = 0 ] || kill -KILL $$')" 137
    same "$(status_of "$run" -n 2 --grace 50ms sh -c '[ $WARPWEFT_RANK = 0 ] && exit 3; exec sleep 100')" 3
    same "$(status_of "$run" -n 2 -g 50ms -k sh -c '[ $WARPWEFT_RANK = 0 ] && exit 3; sleep 0.3; echo on') $(cat out)" '3 on'
    same "$(status_of "$run" -n 2 ./missing) $(grep -c missing err)" '127 1'
    same "$(status_of "$run" -n 2 "$scratch")" 126
    for words in '' 'true' '-n 2' '-n 0 true' '-n -1 true' '-n 2x true' '-n 5000 true' '-n 2 -g soon true' '-x'; do
      # shellcheck disable=SC2086
      same "$(status_of "$run" $words) $(grep -c usage err)" '2 1'
    done
    same "$(status_of "$run" --help) $(status_of "$run" --version) $(cut -d' ' -f1 out)" '0 0 warpweft-run'
    ;;
  signals)
    for signal in TERM INT USR1; do
      rm -f pids
      "$run" -n 3 bash -c "trap 'echo got; exit 5' $signal; sleep 100 & echo \$! >>pids; wait" >out 2>err &
      eventually has_lines pids 3
      kill -"$signal" $!
      wait $! && status=0 || status=$?
      same "$status $(xargs <out)" '5 got got got'
      all_ended
    done
    ;;
  leftovers)
    "$run" -n 2 sh -c 'setsid sleep 100 & echo $! >>pids'
    all_ended
    rm pids
    "$run" -n 2 sh -c 'trap "" TERM; setsid sleep 100 & echo $! >>pids; echo $$ >>pids; wait' &
    eventually has_lines pids 4
    kill -KILL $!
    eventually all_ended
    rm pids
    mkfifo unread
    exec 3<>unread
    "$run" -n 2 sh -c 'echo $$ >>pids; exec yes' >&3 2>err &
    eventually has_lines pids 2
    kill -KILL $!
    eventually all_ended
    ;;
  *) exit 2 ;;
esac
