# shellcheck shell=bash
# Helpers for scripts that run in the sandbox. They work in the current folder.

fail() {
  echo "error: $*" >&2
  exit 1
}

started=()

# Runs a server in the background until the script ends. Its log is NAME.log, and its id in NAME.pid.
start() {
  local name=$1
  shift
  "$@" >"$name.log" 2>&1 &
  started+=($!)
  echo $! >"$name.pid"
}

stop_all() {
  ((${#started[@]})) || return 0
  {
    kill -KILL "${started[@]}"
    wait "${started[@]}"
  } 2>/dev/null || true
}

# Waits until a command succeeds.
await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      tail -n 5 ./*.log >&2
      fail "gave up waiting for: $*"
    fi
    sleep 0.2
  done
}

is_listening() {
  (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# Prints the first of ten free ports, above the node's own and below those of outgoing connections.
free_ports() {
  local first port
  while first=$((11000 + RANDOM % 1000 * 10)); do
    for port in $(seq "$first" $((first + 9))); do
      is_listening "$port" && continue 2
    done
    echo "$first"
    return
  done
}

start_registry() {
  local name=$1 port=$2
  cat >"$name.yml" <<EOF
version: 0.1
storage: {filesystem: {rootdirectory: "$PWD/$name"}}
http: {addr: "127.0.0.1:$port"}
EOF
  start "$name" docker-registry serve "$name.yml"
  await is_listening "$port"
}

# Pushes an image that holds a shell and sleeps. Its own name, in a second layer, makes it distinct.
push_image() {
  local image=$1
  if [[ ! -f shell.tar ]]; then
    mkdir -p shell/bin
    cp "$(command -v busybox)" shell/bin/
    ln -s busybox shell/bin/sleep
    tar -C shell -cf shell.tar bin
  fi
  echo "$image" >name
  tar -cf name.tar name
  {
    crane append --oci-empty-base -f shell.tar -f name.tar -t "$image" &&
      crane mutate "$image" --set-platform "linux/$(dpkg --print-architecture)" --entrypoint /bin/sleep,1000000
  } >crane.log 2>&1 || fail "cannot push $image: $(tail -n 1 crane.log)"
}
