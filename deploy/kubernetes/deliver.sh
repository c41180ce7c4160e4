#!/bin/bash
# Copies each home in DIR into its own pod's volume: deliver.sh DIR [SECONDS]
# It waits up to SECONDS (by default 1200) for each pod to be scheduled and to pull its image.
# A pod that has a home keeps it, so this can be run again after a failure.
set -euo pipefail
folder=${1:?usage: deliver.sh DIR [SECONDS]}
patience=${2:-1200}

fail() {
    echo "deliver.sh: $*" >&2
    exit 1
}

# The state of the pod's init container as JSON, or nothing if it has none yet.
state_of() {
    kubectl get "pod/$1" --ignore-not-found -o jsonpath='{.status.initContainerStatuses[0].state}'
}

# The init container ends well only once the home is there.
has_home() {
    [[ $1 == '{"terminated":'*'"exitCode":0'[,\}]* ]]
}

# In two steps, so that a copy that broke off at either end never becomes the home.
copy() {
    tar -C "$1" -c . | kubectl exec -i "$2" -c wait-for-home -- sh -ec \
        'cd /srv/dflc; if [ -d home ]; then cat >/dev/null; exit; fi
         rm -rf draft; mkdir draft; tar -x -C draft; sync' &&
        kubectl exec "$2" -c wait-for-home -- sh -ec \
            'cd /srv/dflc; [ -d home ] || mv -T draft home'
}

[[ $patience =~ ^[0-9]+$ ]] || fail "SECONDS cannot be '$patience'; give a whole number"
for home in "$folder"/node*/; do
    [ -d "$home" ] || fail "$folder holds no homes; name a folder made by dflc init"
    home=${home%/}
    pod=dflc-${home##*/node}
    deadline=$((SECONDS + 10#$patience))
    while true; do
        state=$(state_of "$pod")
        if has_home "$state"; then
            break
        elif [[ $state == '{"running":'* ]]; then
            # The container ends as soon as it sees a home, which can cut the command off.
            copy "$home" "$pod" || has_home "$(state_of "$pod")" ||
                fail "copying $home to $pod failed; run this again"
            break
        elif ((SECONDS >= deadline)); then
            fail "$pod did not start within $patience s (${state:-missing or not scheduled});" \
                "see kubectl describe pod/$pod, then run this again"
        fi
        sleep 1
    done
    echo "$pod has its home"
done
