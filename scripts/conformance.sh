#!/bin/sh
# Runs the comparison with stock Fleet that lives beside the checkout. It is written in Python and needs PyYAML.
set -eu
cd "$(dirname "$0")/.."

if ! python3 -c 'import yaml' 2>/dev/null; then
    libraries=$PWD/.tools/python
    [ -d "$libraries/yaml" ] || python3 -m pip install --quiet --target "$libraries" PyYAML==6.0.2
    export PYTHONPATH="$libraries"
fi
exec ../shared/conformance/check --binary "${CARGO_TARGET_DIR:-target}/debug/plimsoll" "$@"
