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
expect "the forms of --predict" refuses "--save MODEL first" houses.csv --target price --predict unseen.csv
expect "no regression of text" refuses "is text" houses.csv --target town --regress
expect "no constant target" refuses "fewer than two" unseen.csv --target town
printf 'town,area\n7,1e60\n' >huge.csv
expect "no infinite input" refuses '"area" is too large' huge.csv --predict whole

# loses_output ARGUMENT...
loses_output() { [ ! -e /dev/full ] || { ! "$tabular" "$@" >/dev/full 2>out && grep -q 'could not write' out; }; }
expect "an error for lost predictions" loses_output unseen.csv --predict whole
expect "an error for a lost description" loses_output houses.csv --describe
expect "an error for a lost score" loses_output houses.csv --target price --epochs 1
expect "an error for lost help" loses_output --help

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
sed '5s/;Oslo;/;7;/; 6s/;Oslo;/;7;/' houses.csv >edited.csv
"$tabular" edited.csv --resume whole --epochs 6 >out 2>notes
expect "a note on other inputs" grep -q 'other rows' notes
expect "no new columns" refuses "--ignore is for" houses.csv --resume whole --ignore area
expect "no new task" refuses "--regress is for" houses.csv --resume classifier --regress

# predicts MODEL TABLE: the predictions for a table that is given as text.
predicts() { printf '%b' "$2" >given.csv && "$tabular" given.csv --predict "$1" 2>notes; }

printf 'area\tprice\n731\t7\n847,5\t8.5\n1.192\t12\n1.530\t15\n2.600\t26\n' >marks.csv
"$tabular" marks.csv --target price --skip 0 --save marks >out
expect "no R^2 of one row" grep -qx 'held-out RMSE: [0-9.e-]*, over 1 row' out
plain=$(predicts marks 'area\n2500\n')
expect "the model's decimal mark" test "$(predicts marks 'area\n2.500\n')" = "$plain"
expect "the table's, where it is plain" test "$(predicts marks 'area\n2500.0\n')" = "$plain"
sed 's/[,.]5\b//g' marks.csv >whole.csv
"$tabular" whole.csv --target price --decimal , --save marks >out
"$tabular" whole.csv --resume marks >out 2>notes
expect "--decimal to be remembered" test ! -s notes

awk 'BEGIN { for (i = 0; i < 40; i++) print 3 * i + i % 2 "," i + 0.5 "," i % 7 "," (i % 3 ? "a" : 7) }' >bare.csv
"$tabular" bare.csv --target 1 --ignore 3 --save bare >out
plain=$(predicts bare '0,20.5,3,7\n')
expect "places past an absent target" test "$(predicts bare '20.5,3,7\n')" = "$plain"
printf '0,20.5,3,7,1\n' >wide.csv
expect "no other width" refuses "has 5 columns" wide.csv --predict bare

awk 'BEGIN { print ",\"a, b\",\"c,d\",x,y"; for (i = 0; i < 20; i++) print 2 * i "," i % 3 "," i % 4 "," i % 5 "," (i > 9) }' >indexed.csv
"$tabular" indexed.csv --target y --text 'a, b' --ignore 'a, b,c\,d' >out 2>notes
expect "only x as an input" grep -q 'from 1 columns' out
expect "a note on the index" grep -q 'number the rows' notes
sed '1s/^/1/' indexed.csv >named.csv
expect "a column named 1 to stay" grep -q 'from 4 columns' <("$tabular" named.csv --target y --header yes)
sed '3s/^2/0/' indexed.csv >repeating.csv
expect "one that repeats to stay" grep -q 'from 4 columns' <("$tabular" repeating.csv --target y)

for name in 'Unnamed: 0' 'Unnamed: 0.1' '...1'; do
    sed "1s/^/$name/" indexed.csv >reread.csv
    expect "no index named $name" grep -q 'from 3 columns' <("$tabular" reread.csv --target y)
done
awk '{ print (NR > 1 ? NR : "") "," $0 }' reread.csv >twice.csv
expect "neither of two indices" grep -q 'from 3 columns' <("$tabular" twice.csv --target y)
awk '{ print (NR > 1 ? NR - 1 : "X") "," $0 }' reread.csv >counted.csv
expect "a note on a named index" grep -q '"X" counts the rows' <("$tabular" counted.csv --target y 2>&1)

# A model keeps its classes as UTF-8, so each table may have an encoding of its own.
sed 's/Oslo/Troms\xf8/' houses.csv >excel.csv
expect "no guess at a code page" refuses "encoding option" excel.csv --describe
if ! refuses "without iconv" excel.csv --encoding Windows-1252 --describe; then
    "$tabular" excel.csv --encoding Windows-1252 --target price --ignore dear --epochs 6 --save excel >out
    expect "the same class in UTF-8" test "$(predicts excel 'town,area\nTroms\xc3\xb8,99\n')" = "$(predicts whole 'town,area\nOslo,99\n')"
    printf 'town,area\nTroms\xf8,99\n' >one.csv
    expect "and in the code page" test "$("$tabular" one.csv --predict excel --encoding Windows-1252)" = "$(predicts whole 'town,area\nOslo,99\n')"
fi

# note_on CLASS CLASS
note_on() { printf 'n,t\n1,%b\n2,%b\n' "$1" "$2" >pair.csv && "$tabular" pair.csv --describe >out 2>notes && cat notes; }
for pair in 'caf\xc3\xa9 cafe\xcc\x81' '\xc3\x85s2 a\xcc\x8as2' 'Vi\xe1\xbb\x87t Vie\xcc\xa3\xcc\x82t' \
    '\xe3\x81\x8c \xe3\x81\x8b\xe3\x82\x99' '\xed\x95\x9c \xe1\x84\x92\xe1\x85\xa1\xe1\x86\xab'; do
    expect "a note on $pair" grep -q 'decomposed Unicode' <(note_on "${pair% *}" "${pair#* }")
done
expect "a note on letter case" grep -q 'different classes$' <(note_on '\xc3\x85s' '\xc3\xa5s')
for pair in 'cafe cafe\xcc\x81' 'caf\xc3\xa9 caf\xc3\xa8' 'v1.5 v15' '\xd0\xb8\xcc\x86 \xed\x95\x9c' \
    '\xed\x95\x98 \xe1\x84\x92\xe1\x85\xa1\xe1\x86\xab'; do
    expect "no note on $pair" test -z "$(note_on "${pair% *}" "${pair#* }")"
done
predicts whole 'town,area\nOSLO,99\n' >out
expect "a note on a class like the model's" grep -q '"Oslo" and "OSLO"' notes

sed '2~7s/Oslo/"NA"/; 3~7s/Oslo/"null"/' houses.csv >quoted.csv
"$tabular" quoted.csv --target town --ignore id --epochs 1 --save quoted >out
"$tabular" quoted.csv --resume quoted --epochs 2 >out 2>notes
expect "a quoted NA to stay a missing target" test ! -s notes
expect "and a missing input" test "$(predicts whole 'town,area\n,99\n')" = "$(predicts whole 'town,area\n"NA",99\n')"
expect "no note on it" test ! -s notes
predicts whole 'town,area\nRome,99\n' >out
expect "a note on a new class" grep -q 'lacks, such as "Rome"' notes

awk 'BEGIN { print "p,cost,y"; for (i = 0; i < 50; i++) print i "%,$" i % 7 "," 2 * i }' >units.csv
"$tabular" units.csv --target y --epochs 1 --save units >out
predicts units 'p,cost\n10%,3\n' >out
expect "no note on the same units" test ! -s notes
predicts units 'p,cost\n10,\xc2\xa33\n' >out
expect "a note on a lost percent sign" grep -q 'learned "p" in percent' notes
expect "a note on the currency" grep -q '"cost" in another currency' notes
predicts whole 'town,area\nOslo,99%\n' >out
expect "a note on a new percent sign" grep -q 'not learn "area" in percent' notes

sed '1s/^/Unnamed: 0/' repeating.csv >joined.csv
expect "a note on an index that repeats" grep -q '"Unnamed: 0" had no name' <("$tabular" joined.csv --target y 2>&1)
awk 'BEGIN { print "x,index,y"; for (i = 0; i < 20; i++) print i % 3 "," i "," i % 2 }' >second.csv
expect "a note on a later counter" grep -q '"index" counts the rows' <("$tabular" second.csv --target y 2>&1)

printf 'a,b\n1,2\n3,4\n5,6\n9,12\n' >total.csv
expect "no total" refuses "total" total.csv --describe
expect "a way past that" grep -q '^4 rows' <("$tabular" total.csv --describe --keep-last-row)
