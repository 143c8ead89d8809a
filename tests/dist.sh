#!/usr/bin/env bash
# Tries a release as its user would, outside the checkout. `make dist` runs this in the sandbox.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tests/sandbox/lib.sh
source "$here/sandbox/lib.sh"
dist=$(realpath "$1")
mkdir "$SANDBOX_DIR/dist"
cd "$SANDBOX_DIR/dist"
trap stop_all EXIT

(cd "$dist" && sha256sum --quiet --check SHA256SUMS)
archive=$(grep -o 'longshore-.*\.tar\.gz' "$dist/SHA256SUMS")
tar -xzf "$dist/$archive" --strip-components 1
version=$(./longshore --version | cut -d ' ' -f 2)
grep -q '^tokio ' licenses/crates.txt || fail "the archive lacks its crates' licences"
for sbom in "$dist/longshore-$version"{,-lambda}.cdx.json; do
  grep -q '"pkg:cargo/tokio@' "$sbom" || fail "$sbom does not list the crates"
done
"$here/demo.sh" .

for zip in "$dist/longshore-$version"-lambda-{replicate,export,scan,prune}.zip; do
  python3 -c 'import sys, zipfile; assert zipfile.ZipFile(sys.argv[1]).getinfo("bootstrap").external_attr >> 16 & 0o001' "$zip"
  python3 -c 'import sys, zipfile; assert b"\nlambda_runtime " in zipfile.ZipFile(sys.argv[1]).read("licenses/crates.txt")' "$zip"
done

port=$(free_ports)
start_registry registry "$port"
skopeo --insecure-policy copy --quiet --dest-tls-verify=false \
  "oci-archive:$dist/$(grep -o 'longshore-.*-image.*\.tar' "$dist/SHA256SUMS")" "docker://127.0.0.1:$port/longshore:$version"
crane export "127.0.0.1:$port/longshore:$version" image.tar
tar -xOf image.tar licenses/crates.txt | cmp - licenses/crates.txt || fail "the image lacks its crates' licences"
helm install longshore "$dist/longshore-$version.tgz" --namespace longshore --create-namespace \
  --set "image.repository=127.0.0.1:$port/longshore" >/dev/null
[[ -z ${SANDBOX_NODE:-} ]] || kubectl --namespace longshore rollout status deployment/longshore --timeout 180s
helm uninstall longshore --namespace longshore
