#!/usr/bin/env bash
# Runs the README's transcript and the commands of docs/tutorial.md, taken from the pages themselves:
#
#   tests/sandbox/run tests/tutorial.sh BIN_FOLDER [MODE]
#
# Each command of an `sh` block must succeed. Each `$ command` of a `console` block must print what
# follows it, where … matches any text. MODE replaces the mode that the tutorial chooses.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=tests/sandbox/lib.sh
source "$root/tests/sandbox/lib.sh"

(($# == 1 || $# == 2)) || fail "usage: tests/sandbox/run $0 BIN_FOLDER [admission|patch]"
if [[ -z ${SANDBOX_NODE:-} ]]; then
  echo "NOT RUN: the tutorial needs a sandbox with a node, which needs root"
  exit
fi
PATH=$(cd "$1" && pwd):$PATH
mode=${2:-admission}
mkdir "$SANDBOX_DIR/tutorial"
cd "$SANDBOX_DIR/tutorial"
ln -s "$root/infra" infra
trap stop_all EXIT

# Inside the sandbox's own network, the registries that the pages name are two local ones.
hub_host=registry-1.docker.io hub_ip=10.200.0.2
mirror_host=registry.example.com mirror_ip=10.200.0.3

# Gives a host an address, and a certificate that the sandbox trusts.
configure_registry() {
  local host=$1 address=$2
  ip address add "$address/24" dev node0
  echo "$address $host" >>"$SANDBOX_DIR/hosts"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$host" \
    -CA "$SANDBOX_DIR/ca.pem" -CAkey "$SANDBOX_DIR/ca.key" -keyout "$host.key" -out "$host.pem" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:$host" 2>/dev/null
  cat >"$host.yml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$PWD/$host"}}
http: {addr: "$address:443", tls: {certificate: "$PWD/$host.pem", key: "$PWD/$host.key"}}
END
}

serve_registry() {
  start "$1" docker-registry serve "$1.yml"
  await crane catalog "$1"
}

stop_registry() {
  local process
  process=$(<"$1.pid")
  kill "$process"
  wait "$process" 2>/dev/null || true
}

# Like the real images, these stop on SIGTERM.
publish() {
  local image=$hub_host/library/$1:latest
  push_image "$image"
  crane mutate "$image" --entrypoint '/bin/busybox,sh,-c,trap exit TERM; /bin/sleep 1000000 & wait' >crane.log 2>&1
}

# The sandbox has no Docker, so the image is made from the binary under test.
docker() {
  [[ $* =~ ^build\ --push\ .*-t\ ([^ ]+) ]] || fail "there is no stand-in for: docker $*"
  "$root/infra/image/push.sh" "$(command -v longshore)" "${BASH_REMATCH[1]}"
}

# The sandbox has no DNS and no public authority, so the scheduler is told of the local ones.
helm() {
  command helm "$@" --set-file "registries.ca=$SANDBOX_DIR/ca.pem" --set-json \
    "hostAliases=[{\"ip\": \"$hub_ip\", \"hostnames\": [\"$hub_host\"]}, {\"ip\": \"$mirror_ip\", \"hostnames\": [\"$mirror_host\"]}]"
}

# Whether the output is what the page shows. Columns may have any width.
matches() {
  local output shown
  output=$(tr -s ' ' <<<"$1")
  shown=$(tr -s ' ' <<<"$2" | sed 's/[][\\*?+@!()|]/\\&/g; s/…/*/g')
  # shellcheck disable=SC2053 # It is a pattern.
  [[ $output == $shown ]]
}

# Runs one command of a console block. One that only reads is given a minute to show what the page does.
check() {
  local command=$1 shown=$2 deadline=$SECONDS wanted=0 output status
  [[ ! $command =~ ^(longshore\ audit|kubectl\ .*\ get)\  ]] || deadline=$((SECONDS + 60))
  [[ ! $shown =~ [1-9][0-9]*\ at\ risk ]] || wanted=1
  echo "\$ $command"
  while true; do
    status=0
    output=$(eval "$command" 2>stderr) || status=$?
    if ((status == wanted)) && matches "$output" "$shown"; then break; fi
    if ((SECONDS >= deadline)); then
      printf '%s\n' "$output" "$(<stderr)" "It exited $status. The page has it exit $wanted, and print:" "$shown" >&2
      fail "the page is wrong about: $command"
    fi
    sleep 1
  done
  echo "$output"
  checked=$((checked + 1))
}

run_console_block() {
  local line command='' shown=''
  while IFS= read -r line <&4; do
    if [[ $line == '$ '* ]]; then
      [[ -z $command ]] || check "$command" "$shown"
      command=${line#'$ '} shown=''
    else
      shown+=$line$'\n'
    fi
  done 4<<<"$1"
  check "$command" "$shown"
}

# run_page FILE LANGUAGES runs the page's blocks in those languages, and obeys its comments to this script.
run_page() {
  local page=$1 languages=$2 line language='' block=''
  checked=0
  while IFS= read -r line <&3; do
    case $line in
    '<!-- tests/tutorial.sh: stop Docker Hub -->') stop_registry "$hub_host" ;;
    '<!-- tests/tutorial.sh: start Docker Hub -->') serve_registry "$hub_host" ;;
    '<!-- tests/tutorial.sh:'*) fail "unknown instruction: $line" ;;
    '```'?*) language=${line#'```'} block='' ;;
    '```')
      [[ " $languages " == *" $language "* ]] || continue
      if [[ $language == console ]]; then
        run_console_block "$block"
      else
        block=${block/#MODE=admission/MODE=$mode}
        printf '%s' "$block"
        eval "$block"
      fi
      ;;
    *) block+=$line$'\n' ;;
    esac
  done 3<"$root/$page"
  ((checked > 0)) || fail "$page shows no output to check"
  echo "== $page: $checked outputs are as shown, after $SECONDS s"
}

configure_registry "$hub_host" "$hub_ip"
configure_registry "$mirror_host" "$mirror_ip"
serve_registry "$hub_host"
serve_registry "$mirror_host"
publish nginx
publish redis

kubectl create namespace shop
kubectl -n shop create deployment web --image nginx --replicas 2
kubectl -n shop create deployment cache --image redis
kubectl -n shop wait deployment --all --for condition=Available --timeout 2m
run_page README.md console

# The tutorial starts with an empty mirror.
kubectl delete namespace shop --wait=false
rm -r "${mirror_host:?}"
run_page docs/tutorial.md 'sh console'

# The scheduler's Lease outlives the uninstall, and must not stop an audit.
command helm uninstall longshore --namespace longshore
longshore crds | kubectl delete -f -
longshore audit --to "$mirror_host/mirror" --namespace default
