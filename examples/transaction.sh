#!/bin/sh
# One transaction with curl: `sh transaction.sh REFERENCE FRAME...`. It exits with 0 only for an accept.
set -eu
url=${EDGEFR_URL:-http://127.0.0.1:8000}
token=${EDGEFR_TOKEN:-$(cat "${XDG_STATE_HOME:-$HOME/.local/state}/edgefr/token")}
# The header goes through a pipe, because other users of the machine can read a command's arguments.
call() { echo "Authorization: Bearer $token" | curl --silent --show-error --fail-with-body --header @- "$@"; }

id=$(call --form "reference=@$1" "$url/v1/transactions" | sed -E 's/^\{"id":"([0-9a-f]+)".*/\1/')
shift
for frame; do
    state=$(call --data-binary "@$frame" "$url/v1/transactions/$id/frames")
    case $state in *'"decision":null'*) ;; *) break ;; esac
done
state=$(call --request POST "$url/v1/transactions/$id/finish")
printf '%s\n' "$state"
case $state in *'"decision":{"outcome":"accept"'*) exit 0 ;; *) exit 1 ;; esac
