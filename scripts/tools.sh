#!/bin/sh
# Installs the programs that the tests, the demo and the benchmark run, at pinned versions, into .tools.
# With PLIMSOLL_TOOLS set, it only checks that they are in that folder or on PATH.
set -eu

packages="actionlint=1.7.12 age=1.3.1 bubblewrap=0.11.1 etcd=3.4.16 gitea=1.25.5 gnupg=2.5.18 go-sops=3.13.1
kubernetes-client=1.34.3 kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kustomize=5.8.1 shellcheck=0.11.0"
programs="actionlint age-keygen bwrap etcd git gitea gpg helm kube-apiserver kube-controller-manager kubectl kustomize
openssl shellcheck sops ssh-keygen"
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools

find_installer() {
    for candidate in micromamba mamba conda; do
        command -v "$candidate" && return
    done
    cat >&2 <<END
The tests need these programs: $programs.
Either install micromamba (https://mamba.readthedocs.io), mamba or conda, which can fetch them without root,
or set PLIMSOLL_TOOLS to a folder that holds your own.
END
    return 1
}

install_packages() {
    command -v ssh-keygen >/dev/null || [ -x "$prefix/bin/ssh-keygen" ] || extra=openssh
    [ -z "${extra:-}" ] && [ "$(cat "$prefix/pinned" 2>/dev/null)" = "$packages" ] && return
    installer=$(find_installer)
    echo "Installing the test tools into $prefix" >&2
    rm -rf "$prefix"
    # shellcheck disable=SC2086 # one argument per package
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $packages ${extra:-}
    echo "$packages" >"$prefix/pinned"
}

[ -n "${PLIMSOLL_TOOLS:-}" ] || install_packages

tools=${PLIMSOLL_TOOLS:-$prefix/bin}
for program in $programs; do
    if [ ! -x "$tools/$program" ] && ! command -v "$program" >/dev/null; then
        echo "$program is neither in $tools nor on PATH" >&2
        exit 1
    fi
done
