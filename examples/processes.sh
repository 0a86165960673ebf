# For the examples that start servers and devices. Source it; it gives them a folder, and cleans up after them.
# shellcheck shell=bash

redpoll=${REDPOLL_BINARY:-$(dirname "${BASH_SOURCE[0]}")/../build/redpoll}

fail() { echo "$0: $*" >&2 && exit 1; }
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p"; }

(($# == 0)) || { sed -n '2,/^[^#]/s/^# \?//p' "$0" && exit; }
[[ -x $redpoll ]] || fail "there is no $redpoll; run scripts/demo first"

folder=$(mktemp -d)
clean_up() {
  {
    jobs -p | xargs --no-run-if-empty kill -KILL || true
    wait
  } 2>/dev/null
  rm -rf "$folder"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
unset REDPOLL_ADMIN_TOKEN REDPOLL_UNMASKER_TOKEN

# listen NAME COMMAND [OPTION]...: starts it on a free port, with its state in $folder/NAME, and sets $url.
listen() {
  local log=$folder/$1.log
  : >"$log"
  "$redpoll" "${@:2}" --state "$folder/$1" --listen 127.0.0.1:0 2>"$log" &
  until url=$(field url <"$log") && [[ -n $url ]]; do
    kill -0 $! 2>/dev/null || fail "the $1 did not start: $(tail -n 1 "$log")"
    sleep 0.1
  done
}

devices=()

# join ID NAME JOB [OPTION]...: starts a device of the server at $url. --share-of stands in for --data FILE, and
# --max-wait hurries what a server paces for thousands.
join() {
  "$redpoll" device --server "$url" --job "$2" --token-file "$folder/server/tokens/$2.token" --device-id "$1" \
    --state "$folder/$1" --share-of "$3" --max-wait 0.1 --server-timeout 30 "${@:4}" >/dev/null 2>"$folder/$1.log" &
  devices+=($!)
}

wait_for_devices() {
  local device
  for device in "${devices[@]}"; do
    wait "$device" || fail "a device failed: $(tail --quiet -n 1 "$folder"/*.log)"
  done
}
