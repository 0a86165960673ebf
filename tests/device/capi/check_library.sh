#!/usr/bin/env bash
# Usage: check_library.sh exports NM LIBRARY | exports OBJDUMP DLL | size STRIP LIBRARY MOST_BYTES | musl READELF LIBRARY PROGRAM
set -euo pipefail
check=$1 tool=$2 library=$3

case $check in
  exports)
    # Exactly the functions that the headers declare.
    table=--dynamic
    [[ $library != *.a ]] || table=--extern-only
    declared=$(cat "$(dirname "$0")"/../../../include/redpoll/*.h | grep -oP '^REDPOLL_API [^(]*\b\Kredpoll_\w+(?=\()')
    if [[ $library == *.dll ]]; then
      defined=$("$tool" -p "$library" | sed -n '/^\[Ordinal\/Name Pointer\] Table/,/^$/p' | awk '/^\t\[/ { print $NF }')
    else
      defined=$("$tool" "$table" --defined-only "$library" | awk 'NF == 3 { print $3 }')
    fi
    diff <(sort <<<"$declared") <(sort <<<"$defined")
    echo "$(wc -l <<<"$defined") functions"
    ;;
  size)
    stripped=$(mktemp)
    trap 'rm -f "$stripped"' EXIT
    "$tool" -o "$stripped" "$library"
    bytes=$(stat --format=%s "$stripped")
    echo "$bytes bytes stripped, of at most $4"
    ((bytes <= $4))
    ;;
  musl)
    # The program asks for musl's loader, which finds all of its libraries and their symbols. None of those is for glibc.
    loader=$("$tool" --program-headers "$4" | grep -oP 'interpreter: \K/lib/ld-musl-[^]]+')
    loaded=$("$loader" --list "$4" | grep -oP '=> \K\S+')
    grep -F "${library%%.so*}.so" <<<"$loaded"
    tables=$(xargs -d '\n' "$tool" --dynamic --version-info <<<"$loaded")
    if grep -E 'GLIBC|libc\.so\.6|libstdc\+\+|libgcc_s' <<<"$tables"; then exit 1; fi
    ;;
  *) exit 2 ;;
esac
