#!/bin/sh
# Copies each home in DIR into its own pod's volume: deliver.sh DIR
# A pod that has a home keeps it, so this can be run again after a failure.
set -eu
for home in "${1:?usage: deliver.sh DIR}"/node*; do
    pod=dflc-${home##*/node}
    kubectl wait --for=create "pod/$pod" --timeout=10m
    kubectl wait --for=jsonpath='{.status.initContainerStatuses[0].imageID}' "pod/$pod" --timeout=20m
    if [ "$(kubectl get "pod/$pod" -o jsonpath='{.status.phase}')" = Pending ]; then
        tar -C "$home" -c . | kubectl exec -i "$pod" -c wait-for-home -- sh -ec \
            'cd /srv/dflc; rm -rf draft; mkdir draft; tar -x -C draft; sync; mv -T draft home'
    fi
done
