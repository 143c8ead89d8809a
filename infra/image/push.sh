#!/usr/bin/env bash
# Pushes the image that layout.sh makes, and prints it with its digest.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
  echo "error: $*" >&2
  exit 1
}

[[ $# -ge 2 && $1 != -* && $2 != -* ]] || fail "usage: $0 BINARY IMAGE [CRANE FLAGS...]"
binary=$1 image=$2
shift 2
command -v crane >/dev/null || fail "this needs crane on PATH; see https://github.com/google/go-containerregistry"

layout=$(mktemp -d)
trap 'rm -rf "$layout"' EXIT
trap 'exit 130' INT TERM
"$here/layout.sh" "$binary" "$layout"
# A whole layout is pushed, because `crane append` and `mutate` would tag an unfinished image first.
crane push "$layout" "$image" "$@"
