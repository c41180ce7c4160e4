#!/bin/bash
# Records what a release stores, for the tests of later ones: make.sh PATH/TO/ITS/dflc OUT.tar.gz
# format-1.tar.gz is from commit 48c6176. Its keys protect nothing.
set -euo pipefail
dflc=$1 out=$(realpath "$2")
cd "$(mktemp -d)"
lines() { wc -l <"$1/rounds.jsonl"; }

# Stopped cleanly after round 6, with node3 excluded. `behind` has node1 as it was after round 5,
# and `far-behind` as it was after round 2.
"$dflc" init clean --nodes 4 --task synthetic --base-port 26400 \
    --set task.megabytes=0.001 --set keep_every=2 --set site.seconds=0.05
"$dflc" up clean --rounds 2
cp -a clean/node1 after-2
"$dflc" up clean --rounds 5 --byzantine 3=equivocate
cp -a clean/node1 after-5
"$dflc" up clean --rounds 6
"$dflc" export clean/node0 round-6.safetensors
for pair in behind:after-5 far-behind:after-2; do
    cp -a clean "${pair%:*}"
    rm -r "${pair%:*}/node1"
    mv "${pair#*:}" "${pair%:*}/node1"
done

# Killed while round 4 is open: three proposals are voted in, and the fourth is waited for.
"$dflc" init killed --nodes 4 --task synthetic --base-port 26400 \
    --set task.megabytes=0.001 --set grace.floor=600
for node in 0 1 2 3; do
    "$dflc" run "killed/node$node" $([ $node = 3 ] && echo --byzantine silent:from=4) 2>/dev/null &
done
until [ -e killed/node0/rounds.jsonl ] && [ "$(lines killed/node0)" -ge 3 ]; do sleep 0.1; done
sleep 2
kill -9 $(jobs -p)
wait || true

"$dflc" init fusion --nodes 1 --base-port 26400 --set task.network=equivariant --set site.steps=5
"$dflc" up fusion --rounds 1
"$dflc" export fusion/node0 fusion-export.safetensors
rm -r fusion
"$dflc" fusion train fusion-model.safetensors --steps 20
"$dflc" fusion generate reports.csv --windows 3
for model in export model; do
    "$dflc" fusion decide reports.csv --model "fusion-$model.safetensors" >"fusion-$model.csv"
done
find . -name node.log -delete
tar --owner=0 --group=0 --numeric-owner -czf "$out" -- *
rm -r "$PWD"
