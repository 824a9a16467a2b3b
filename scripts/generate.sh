#!/bin/sh
# Rewrites what is generated from the Rust types: crds/ and the table that ends docs/errors.md.
set -eu
cd "$(dirname "$0")/.."

definitions=$(cargo run --quiet -- crds)
table=$(cargo run --quiet -- errors --output markdown)

rm -f crds/*.yaml
printf '%s\n' "$definitions" | awk '
    function flush() { if (name) printf "%s", text > ("crds/" name ".yaml"); name = text = "" }
    /^---$/ { flush(); next }
    /^  name: / { name = $2 }
    { text = text $0 "\n" }
    END { flush() }'

introduction=$(sed '/^| Reason | Class |/,$d' docs/errors.md)
printf '%s\n\n%s\n' "$introduction" "$table" >docs/errors.md
