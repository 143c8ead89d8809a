#!/usr/bin/env bash
# Makes the Dockerfile's image from a binary that is already built, without Docker, as an OCI layout.
# Its digest is the same whenever the files are. LICENCES is a folder of texts to put at /licenses.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
  echo "error: $*" >&2
  exit 1
}

digest() {
  sha256sum | cut -d ' ' -f 1
}

# store TYPE FILE moves a file into the layout, and prints its descriptor.
store() {
  local hash
  hash=$(digest <"$2")
  echo "{\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$hash\", \"size\": $(stat -c %s "$2")}"
  mv "$2" "$layout/blobs/sha256/$hash"
}

(($# == 2 || $# == 3)) || fail "usage: $0 BINARY FOLDER [LICENCES]"
binary=$1 layout=$2 licences=${3:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
"$here/rootfs.sh" "$binary" "$work/root"
[[ -z $licences ]] || install -D -m 644 -t "$work/root/licenses" "$licences"/*

# The ELF header's field for the machine.
case $(od -An -tx1 -j18 -N2 "$binary") in
' 3e 00') architecture=amd64 ;;
' b7 00') architecture=arm64 ;;
*) fail "$binary is for neither amd64 nor arm64" ;;
esac

mkdir -p "$layout/blobs/sha256"
tar -C "$work/root" --format gnu --sort name --mtime @0 --owner 0 --group 0 --numeric-owner --mode a-s -cf "$work/layer" .
# Keep this in step with the Dockerfile.
cat >"$work/config" <<EOF
{
  "os": "linux",
  "architecture": "$architecture",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=/usr/local/bin"],
    "Entrypoint": ["/usr/local/bin/longshore"],
    "Cmd": ["run"],
    "Labels": {"org.opencontainers.image.title": "Longshore", "org.opencontainers.image.licenses": "Apache-2.0"}
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest <"$work/layer")"]}
}
EOF
gzip --no-name "$work/layer"
cat >"$work/manifest" <<EOF
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": $(store config.v1+json "$work/config"),
  "layers": [$(store layer.v1.tar+gzip "$work/layer.gz")]
}
EOF
echo "{\"schemaVersion\": 2, \"manifests\": [$(store manifest.v1+json "$work/manifest")]}" >"$layout/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
