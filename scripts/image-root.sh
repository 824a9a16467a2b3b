#!/bin/sh
# Lays out the image's file system in a new folder, from a plimsoll binary, the helm and kustomize on PATH, and this
# machine's libraries. Both image.sh and the Dockerfile use it.
set -eu
umask 022
export LC_ALL=C

fail() {
    echo "$*" >&2
    exit 1
}

[ $# = 2 ] || fail "usage: $0 PLIMSOLL FOLDER"
plimsoll=$1 root=$2
[ -f "$plimsoll" ] || fail "$plimsoll is not a file; build it first"
# The files of this machine that were copied.
taken=

add() {
    install -D -m 755 "$1" "$root$2"
    taken="$taken $(realpath "$1")"
}

# The image has no ld.so.cache, so every library goes beside libc, where the loader looks by itself.
add_with_libraries() {
    add "$1" "$2"
    # ldd fails on a static program.
    needs=$(ldd "$1" 2>/dev/null) || return 0
    case $needs in *"not found"*) fail "$1 needs a library that this machine lacks: $needs" ;; esac
    for library in $(echo "$needs" | awk '$2 == "=>" && $1 !~ /^\// { print $3 }'); do
        add "$library" "$libraries/$(basename "$library")"
    done
    for loader in $(echo "$needs" | awk '$1 ~ /^\// { print $1 }'); do
        add "$loader" "$loader"
    done
}

add_programs() {
    add_with_libraries "$plimsoll" /usr/local/bin/plimsoll
    for name in helm kustomize; do
        program=$(command -v "$name") || fail "$name is not on PATH"
        add_with_libraries "$program" "/usr/local/bin/$name"
    done
    # The post-renderer that Helm is given runs these two.
    add_with_libraries /bin/sh /bin/sh
    add_with_libraries "$(command -v head)" /usr/bin/head
    # Before 2.34, glibc loads these to look up a name.
    for module in "$libraries/libnss_dns.so.2" "$libraries/libnss_files.so.2"; do
        [ ! -f "$module" ] || add_with_libraries "$module" "$module"
    done
}

# Mozilla's list where there is one, since a machine's own bundle may hold private authorities too.
print_authorities() {
    if [ -d /usr/share/ca-certificates/mozilla ]; then
        awk 1 /usr/share/ca-certificates/mozilla/*.crt
        return
    fi
    for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
        [ -f "$bundle" ] || continue
        echo "The image will trust all that $bundle holds." >&2
        cat "$bundle"
        return
    done
    fail "this machine has no certificate authorities; install ca-certificates"
}

add_settings() {
    mkdir -p "$root/etc/ssl/certs"
    print_authorities >"$root/etc/ssl/certs/ca-certificates.crt"
    printf '%s\n' root:x:0:0::/:/sbin/nologin plimsoll:x:65532:65532::/:/sbin/nologin >"$root/etc/passwd"
    printf '%s\n' root:x:0: plimsoll:x:65532: >"$root/etc/group"
    printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$root/etc/nsswitch.conf"
}

add_time_zones() {
    [ -f /usr/share/zoneinfo/UTC ] || fail "this machine has no time zones; install tzdata"
    mkdir -p "$root/usr/share"
    cp -RH /usr/share/zoneinfo "$root/usr/share/zoneinfo"
    (cd "$root/usr/share/zoneinfo" && rm -rf localtime posix right)
}

# Tells vulnerability scanners which packages the files are from, and carries their licences.
add_package_records() {
    install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/usr/share/doc/plimsoll/copyright"
    command -v dpkg-query >/dev/null || return 0
    install -m 644 /etc/os-release "$root/etc/os-release"
    mkdir -p "$root/var/lib/dpkg/status.d"
    # dpkg may know a file by its name from before /lib was merged into /usr/lib.
    owners=$(for file in $taken /usr/share/zoneinfo/UTC /usr/share/ca-certificates/mozilla; do
        printf '%s\n' "$file" "${file#/usr}"
    done | xargs dpkg-query --search 2>/dev/null | sed -n 's|^\([^ ]*\): /.*|\1|p' | sort -u)
    for package in $owners; do
        dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/${package%:*}"
        licence=/usr/share/doc/${package%:*}/copyright
        [ ! -f "$licence" ] || install -D -m 644 "$licence" "$root$licence"
    done
}

libraries=$(ldd /bin/sh | awk '$1 == "libc.so.6" { sub("/[^/]*$", "", $3); print $3 }')
[ -n "$libraries" ] || fail "the image can be made only on Linux with glibc; elsewhere, use the Dockerfile"
mkdir "$root"
mkdir -m 1777 "$root/tmp"
add_programs
add_settings
add_time_zones
add_package_records
