#!/usr/bin/env bash
# tests/examples/tabular.sh PROGRAM: the tabular example learns, resumes with the same bits, and predicts.
set -euo pipefail
tabular=$(realpath "$1")
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"

# expect WHAT COMMAND...
expect() { "${@:2}" || { echo "Expected: $1" >&2 && exit 1; }; }

awk 'BEGIN {
    print "id;area;town;dear;price"
    for (i = 0; i < 400; i++) {
        area = 30 + i * 37 % 170
        price = 3 * area + (i % 3 ? 0 : 200)
        print "h" i ";" (i % 100 ? area ",5" : "NA") ";" (i % 3 ? "Oslo" : "7") ";" (price > 400) ";" (i % 90 ? price : "")
    }
}' >houses.csv
printf 'town,area\n7,150\n7,40\n' >unseen.csv # other columns, and a class that looks like a number

"$tabular" houses.csv --describe >out
expect "the columns" grep -q '^area  *4 missing, numbers from 30.5 to 199.5' out

"$tabular" houses.csv --target price --ignore dear --epochs 6 --save whole >out
expect "R^2 over 0.9" grep -q 'R^2: 0\.9.*over 79 rows' out
"$tabular" houses.csv --target price --ignore dear --epochs 2 --save resumed >out
"$tabular" houses.csv --resume resumed --epochs 6 --save resumed >out
expect "the same bits" cmp whole resumed
"$tabular" unseen.csv --predict whole >out
expect "prices near 650 and 320" grep -qxE 'price 6[3-6][0-9]\.[0-9]* 3[0-3][0-9]\.[0-9]*' <(xargs <out)

"$tabular" houses.csv --target dear --ignore price --save classifier >out
expect "an accuracy over 90%" grep -qE 'accuracy: (9.|100)\.' out
"$tabular" unseen.csv --predict classifier >out
expect "the classes' names" test "$(xargs <out)" = "dear 1 0"
"$tabular" --resume classifier --predict unseen.csv >again
expect "the same from either form" cmp out again

# refuses WORDS ARGUMENT...
refuses() { ! "$tabular" "${@:2}" >/dev/null 2>out && grep -qF -- "$1" out; }
cp houses.csv before.csv
expect "no save over the data" refuses "not a checkpoint" houses.csv --target price --save houses.csv
expect "the data to be whole" cmp houses.csv before.csv
expect "the forms of --predict" refuses "--resume MODEL" houses.csv --target price --predict unseen.csv
expect "no regression of text" refuses "is text" houses.csv --target town --regress
expect "no constant target" refuses "fewer than two" unseen.csv --target town
if [ -e /dev/full ] && "$tabular" unseen.csv --predict whole >/dev/full 2>out; then
    expect "an error for a full disk" false
fi

# A label is its number, however it is written, and a pipe is read once.
"$tabular" <(sed '2~2s/;\([01]\);/;\1,0;/' houses.csv) --target dear --ignore price --epochs 1 --save piped >out
"$tabular" houses.csv --resume piped --save piped >out 2>notes
expect "the same classifier" cmp classifier piped
expect "no note on the rows" test ! -s notes

"$tabular" houses.csv --resume whole --epochs 6 --save copy >out
expect "a save though no epoch is left" cmp whole copy
sed 5d houses.csv >fewer.csv
"$tabular" fewer.csv --resume whole --epochs 7 >out 2>notes
expect "a note on the held-out rows" grep -q 'other rows' notes
