#!/bin/sh
# Writes the image as an OCI archive, with no container engine. The same files always give the same bytes.
# IMAGE_COMPRESSION=none leaves the layer uncompressed, which is faster.
set -eu
export LC_ALL=C

fail() {
    echo "$*" >&2
    exit 1
}

[ $# = 2 ] || fail "usage: $0 PLIMSOLL ARCHIVE"
plimsoll=$1 archive=$2 scripts=$(dirname "$0")
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$scripts/../Cargo.toml")
epoch=${SOURCE_DATE_EPOCH:-0}
created=$(date --utc --date="@$epoch" +%Y-%m-%dT%H:%M:%SZ)
case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
*) architecture=$(uname -m) ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
layout=$work/layout
mkdir -p "$layout/blobs/sha256"

# Packs all that is in a folder, and nothing of who made it or when.
pack() {
    find "$1" -mindepth 1 -printf '%P\0' | sort --zero-terminated |
        tar --create --file="$2" --directory="$1" --format=gnu --mtime="@$epoch" --owner=0 --group=0 --numeric-owner \
            --mode=a+rX,a-s --hard-dereference --no-recursion --null --files-from=-
}

digest_of() {
    sum=$(sha256sum <"$1")
    echo "${sum%% *}"
}

# Moves a file among the blobs. Sets `digest`, and `descriptor` to the fields that refer to it.
store() {
    digest=${3:-$(digest_of "$1")}
    descriptor="\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"sha256:$digest\", \"size\": $(wc -c <"$1")"
    mv "$1" "$layout/blobs/sha256/$digest"
}

umask 022
"$scripts/image-root.sh" "$plimsoll" "$work/root"
pack "$work/root" "$work/layer"
rm -rf "$work/root"
diff_id=$(digest_of "$work/layer")
case ${IMAGE_COMPRESSION:-gzip} in
none) store "$work/layer" layer.v1.tar "$diff_id" ;;
gzip)
    gzip --no-name "$work/layer"
    store "$work/layer.gz" layer.v1.tar+gzip
    ;;
*) fail "IMAGE_COMPRESSION is gzip or none" ;;
esac
layer=$descriptor layer_digest=$digest

# The Dockerfile's last stage says the same.
cat >"$work/config" <<END
{
  "created": "$created",
  "os": "linux",
  "architecture": "$architecture",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"],
    "Entrypoint": ["plimsoll"],
    "WorkingDir": "/"
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$diff_id"]},
  "history": [{"created": "$created", "created_by": "scripts/image.sh"}]
}
END
store "$work/config" config.v1+json
config=$descriptor config_digest=$digest

cat >"$work/manifest" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$config},
  "layers": [{$layer}],
  "annotations": {"org.opencontainers.image.title": "plimsoll", "org.opencontainers.image.version": "$version"}
}
END
store "$work/manifest" manifest.v1+json

name=localhost/plimsoll:$version
cat >"$layout/index.json" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.index.v1+json",
  "manifests": [{
    $descriptor,
    "platform": {"os": "linux", "architecture": "$architecture"},
    "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "$version"}
  }]
}
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
# Docker's classic image store reads this in place of the index.
cat >"$layout/manifest.json" <<END
[{"Config": "blobs/sha256/$config_digest", "RepoTags": ["$name"], "Layers": ["blobs/sha256/$layer_digest"]}]
END
chmod -R u=rwX,go=rX "$layout"

pack "$layout" "$work/archive"
mv "$work/archive" "$archive"
echo "$archive: $name, sha256:$digest"
