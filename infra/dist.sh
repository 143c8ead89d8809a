#!/usr/bin/env bash
# Packs a release into dist/. `make dist` builds the binary and the functions first.
# Without the functions, it packs only what differs between architectures: the archive and the image.
# DIST_IMAGE names the repository that will hold the image for both, and the chart then pulls from it.
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# == 1 || $# == 2)) || fail "usage: $0 BINARY [SAM_BUILD_FOLDER]"
binary=$(realpath "$1") functions=${2:+$(realpath "$2")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."

version=$("$binary" --version | cut -d ' ' -f 2)
out=${DIST:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/files"
prefix=$work/files/longshore-$version

# add_licences PACKAGE FOLDER adds the texts that must travel with that package's binaries.
add_licences() {
  mkdir -p "$2/licenses"
  cp LICENSE "$2"
  infra/dependencies.py licences "$1" >"$2/licenses/crates.txt"
  cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$2/licenses/rust-standard-library.html"
}

pack_archive() {
  local name
  name=longshore-$version-linux-$(uname -m)
  add_licences longshore "$work/$name"
  cp "$binary" "$work/$name/longshore"
  cp -r README.md docs examples "$work/$name"
  tar -C "$work" --owner 0 --group 0 -czf "$work/files/$name.tar.gz" "$name"
}

pack_image() {
  local suffix=
  # So that the releases of both architectures can share a folder.
  [[ $(uname -m) == x86_64 ]] || suffix=-arm64
  add_licences longshore "$work/texts"
  mv "$work/texts/LICENSE" "$work/texts/licenses"
  infra/image/layout.sh "$binary" "$work/image" "$work/texts/licenses"
  tar -C "$work/image" --owner 0 --group 0 -cf "$prefix-image$suffix.tar" .
}

pack_chart() {
  local values=$work/chart/values.yaml
  cp -r infra/helm/longshore "$work/chart"
  cp LICENSE "$work/chart"
  if [[ -n ${DIST_IMAGE:-} ]]; then
    [[ $DIST_IMAGE =~ ^[a-z0-9][a-z0-9._:/-]*$ ]] || fail "DIST_IMAGE must be a repository in lower case, as in registry.example.com/longshore"
    sed -i "/^image:/,/^[a-z]/ {
      /# No image is published/d
      s|^  repository: .*|  repository: $DIST_IMAGE|
      s|^  architecture: .*|  architecture: any|
    }" "$values"
    [[ $(grep -cxF -e "  repository: $DIST_IMAGE" -e '  architecture: any' "$values") == 2 ]] ||
      fail "the chart's image values are not where $0 looks for them; change it to match values.yaml"
  fi
  helm package "$work/chart" --destination "$work/files" >/dev/null
}

pack_functions() {
  local function
  add_licences longshore-functions "$work/lambda"
  for function in Replicate Export Scan Prune; do
    python3 -m zipfile -c "$prefix-lambda-${function,,}.zip" "$functions/$function/bootstrap" "$work/lambda"/*
  done
}

pack_archive
pack_image
if [[ -n $functions ]]; then
  pack_chart
  pack_functions
  infra/dependencies.py sbom longshore >"$prefix.cdx.json"
  infra/dependencies.py sbom longshore-functions >"$prefix-lambda.cdx.json"
fi
(cd "$work/files" && sha256sum longshore-* >SHA256SUMS)
cp "$work/files"/* "$out"
ls "$out"
