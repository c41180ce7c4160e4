#!/bin/bash
# A dflc node on each task, with a GPU each. DIR must be on a file system that all hosts share.
#
#   sbatch --ntasks=4 dflc.sbatch DIR ROUNDS [options for `dflc init`]
#
# The first run makes the cluster. Any later one, on whichever hosts, continues it.
# Without GPUs, add --gpus-per-task=0 before the script's name.
# BYZANTINE="3=sign-flip 3=equivocate:from=5" in the environment makes nodes misbehave.
#SBATCH --job-name=dflc
#SBATCH --ntasks=4
#SBATCH --gpus-per-task=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

usage='usage: sbatch dflc.sbatch DIR ROUNDS [options for dflc init]'
folder=${1:?$usage}
rounds=${2:?$usage}
shift 2

if [ ! -e "$folder/genesis.json" ]; then
    dflc init "$folder" --nodes "$SLURM_NTASKS" "$@"
fi
if [ ! -d "$folder/node$((SLURM_NTASKS - 1))" ] || [ -d "$folder/node$SLURM_NTASKS" ]; then
    echo "$folder is not a cluster of $SLURM_NTASKS nodes; give --ntasks its number of homes" >&2
    exit 2
fi

# srun does not inherit this, and both steps below must lay out their tasks alike.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# A job that holds GPUs must stop, rather than train on the CPU.
if [ -n "${SLURM_JOB_GPUS:-}" ] || [[ ${SLURM_GPUS_PER_TASK:-0} =~ (^|:)[1-9][0-9]*$ ]]; then
    export DFLC_DEVICE=${DFLC_DEVICE:-cuda}
fi

# Two ports for each task, in a range that differs between jobs that may share a host.
port=${BASE_PORT:-$((10000 + SLURM_JOB_ID % 80 * 256))}
peers='' targets=''
while read -r _ host; do
    address=$(scontrol show node "$host" | grep -oP 'NodeAddr=\K\S+')
    [[ $address == *:* ]] && address="[$address]"
    peers+="$address:$port,"
    targets+="\"$address:$((port + 1))\","
    port=$((port + 2))
done < <(srun --label printenv SLURMD_NODENAME | sort --numeric-sort)
export DFLC_PEERS=${peers%,}
sed -i "s/- targets: .*/- targets: [${targets%,}]/" "$folder/prometheus.yml"

# A minute before its time runs out, the job goes back into the queue.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# A task that fails leaves the others running, as they can do without a third.
srun --label --kill-on-bad-exit=0 --wait=0 bash -c '
    own=$(cut -d, -f$((SLURM_PROCID + 1)) <<<"$DFLC_PEERS")
    export DFLC_HTTP_HOST=$(tr -d "[]" <<<"${own%:*}") DFLC_HTTP_PORT=$((${own##*:} + 1))
    export DFLC_THREADS=${DFLC_THREADS:-$SRUN_CPUS_PER_TASK}
    flags=()
    for flag in ${BYZANTINE:-}; do
        [ "${flag%%=*}" = "$SLURM_PROCID" ] && flags+=(--byzantine "${flag#*=}")
    done
    exec dflc run "$0/node$SLURM_PROCID" --rounds "$1" "${flags[@]}"
' "$folder" "$rounds" &
wait $! || wait $!
