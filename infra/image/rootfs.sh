#!/usr/bin/env bash
# Lays out the image's files: the binary, what it loads, trusted certificates and one user.
# The libraries and certificates are this machine's, so run it where the binary was built.
set -euo pipefail
umask 022

fail() {
  echo "error: $*" >&2
  exit 1
}

# Prints the loader and the shared libraries that some files need, which is none for a static binary.
libraries() {
  # The image has no such variables, so it must not depend on what they would find.
  env -u LD_LIBRARY_PATH -u LD_PRELOAD ldd "$@" 2>/dev/null | sed -n 's|^\s[^/]*\(/.*\) (0x.*|\1|p' || true
}

(($# == 2)) || fail "usage: $0 BINARY FOLDER"
[[ -f $1 ]] || fail "$1 is not a file; build it with: cargo build --release --package longshore"
binary=$(realpath "$1") root=$2 certificates=/etc/ssl/certs/ca-certificates.crt
[[ $(od -An -tx1 -N4 "$binary") == ' 7f 45 4c 46' ]] || fail "$1 is not a Linux binary"
env -u LD_LIBRARY_PATH "$binary" --version >/dev/null || fail "$1 does not run on this machine, whose libraries it would get"
[[ -s $certificates ]] || fail "there is no $certificates; run: apt-get install ca-certificates"
[[ -z $(ls -A "$root" 2>/dev/null) ]] || fail "$root is not empty"

install -D "$binary" "$root/usr/local/bin/longshore"
if command -v strip >/dev/null; then
  strip "$root/usr/local/bin/longshore"
fi

mapfile -t needed < <(libraries "$binary")
# Before 2.34, glibc looks names up through libraries that it opens late, and that ldd does not list.
libc=$(printf '%s\n' "${needed[@]}" | grep '/libc\.so\.6$' || true)
if [[ -n $libc && $(getconf GNU_LIBC_VERSION) =~ \ 2\.([0-9]+) ]] && ((BASH_REMATCH[1] < 34)); then
  needed+=("${libc%/*}"/lib{nss_files,nss_dns,resolv}.so.2)
fi
for library in "${needed[@]}"; do
  install -D "$library" "$root$library"
done

install -D -m 644 "$certificates" "$root$certificates"
echo 'longshore:x:65532:65532::/home/longshore:/sbin/nologin' >"$root/etc/passwd"
echo 'longshore:x:65532:' >"$root/etc/group"
# Left to itself, glibc would ask DNS before /etc/hosts.
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
