#!/usr/bin/env bash
# tests/release/saved_tabular.sh PROGRAM: models that the tabular example of 0.1.0 saved predict what they did
# then, and go on training. `tabular houses.csv --target NAME --epochs 20 --save NAME.safetensors` made each.
set -euo pipefail
tabular=$(realpath "$1")
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$(dirname "$0")/0.1.0"

# A product's last bits depend on the processor, so numbers must agree to four digits. Text must be equal.
agree() {
    paste "$1" "$2" | awk -F '\t' '$1 != $2 && !($1 + 0 != 0 && ($1 - $2) ^ 2 < 1e-8 * $1 ^ 2) { bad = 1; print }
        END { exit bad || NR < 2 }'
}

for target in price town; do
    "$tabular" houses.csv --predict "$target.safetensors" >"$folder/predicted"
    agree "$target.predicted" "$folder/predicted"
    "$tabular" houses.csv --resume "$target.safetensors" --epochs 21 --save "$folder/resumed" >/dev/null
    "$tabular" houses.csv --predict "$folder/resumed" >/dev/null
done
