#!/usr/bin/env bash
# Builds fairfl-flower:local without a Docker engine or an image registry, and prints its size.
#
#   sudo benchmarks/build_image.sh [further options of buildah build]
#
# It takes buildah and debootstrap. The base is a minimal Debian 12 with Python, from $DEBIAN_MIRROR if that is set.
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot
base=localhost/fairfl-base

if [ -z "$(buildah images --quiet $base 2>/dev/null)" ]; then
  container=$(buildah from scratch)
  trap 'buildah rm "$container" >/dev/null' EXIT
  root=$(buildah mount "$container")
  debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$root" ${DEBIAN_MIRROR:-}
  rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{info,locale,man}/*
  buildah commit "$container" $base
fi

buildah build --layers --pull-never --build-arg BASE=$base --tag fairfl-flower:local "$@" .
buildah images fairfl-flower:local
