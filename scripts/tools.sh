#!/bin/sh
# Installs the programs that the tests, the demo and the benchmark run, at pinned versions, into .tools.
# With --no-browser, it leaves out Firefox, which only the tests of the web page need.
# With PLIMSOLL_TOOLS set, it only checks that they are in that folder or on PATH.
set -eu

packages="actionlint=1.7.12 age=1.3.1 bubblewrap=0.11.1 etcd=3.4.16 gitea=1.25.5 gnupg=2.5.18 go-sops=3.13.1
kubernetes-client=1.34.3 kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kustomize=5.8.1 shellcheck=0.11.0"
programs="actionlint age-keygen bwrap etcd git gitea gpg helm kube-apiserver kube-controller-manager kubectl kustomize
openssl shellcheck sops ssh-keygen"
# conda-forge's Firefox does not name the libraries that it needs.
browser_packages="firefox=157.0 geckodriver=0.37.1 gtk3=3.24.52 alsa-lib=1.2.16.1 dbus=1.16.2 xorg-libxtst=1.2.6"
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools

find_installer() {
    for candidate in micromamba mamba conda; do
        command -v "$candidate" && return
    done
    cat >&2 <<END
The tests need these programs: $programs firefox geckodriver.
Either install micromamba (https://mamba.readthedocs.io), mamba or conda, which can fetch them without root,
or set PLIMSOLL_TOOLS to a folder that holds your own.
END
    return 1
}

# Arguments: the folder, the pinned packages, and perhaps one more.
install_packages() {
    [ -z "${3:-}" ] && [ "$(cat "$1/pinned" 2>/dev/null)" = "$2" ] && return
    installer=$(find_installer)
    echo "Installing the test tools into $1" >&2
    rm -rf "$1"
    # shellcheck disable=SC2086 # one argument per package
    "$installer" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge $2 ${3:-}
    echo "$2" >"$1/pinned"
}

if [ -z "${PLIMSOLL_TOOLS:-}" ]; then
    command -v ssh-keygen >/dev/null || [ -x "$prefix/bin/ssh-keygen" ] || extra=openssh
    install_packages "$prefix" "$packages" "${extra:-}"
    [ "${1:-}" = --no-browser ] || install_packages "$prefix/browser" "$browser_packages"
elif [ "${1:-}" != --no-browser ]; then
    programs="$programs firefox geckodriver"
fi

tools=${PLIMSOLL_TOOLS:-$prefix/bin}
for program in $programs; do
    if [ ! -x "$tools/$program" ] && ! command -v "$program" >/dev/null; then
        echo "$program is neither in $tools nor on PATH" >&2
        exit 1
    fi
done
