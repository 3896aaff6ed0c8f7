#!/bin/bash
# Usage: curl.sh sequential|parallel OUTPUT SHA256 NAME...
set -euo pipefail
mode=$1 output=$2 digest=$3
shift 3

token=$(curl -fsS --noproxy '*' -H Metadata:true \
    "$BOOTSEAL_IMDS_ENDPOINT/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://vault.test&client_id=$BOOTSEAL_IDENTITY" |
    jq -r .access_token)
if [ "$mode" = parallel ]; then
    transfers=() files=()
    for name; do
        transfers+=(-o "$output.$name" "$BOOTSEAL_VAULT/secrets/$name?api-version=7.5")
        files+=("$output.$name")
    done
    curl -fsS --parallel --parallel-immediate -H "Authorization: Bearer $token" "${transfers[@]}"
    jq -j .value "${files[@]}"
else
    for name; do
        curl -fsS -H "Authorization: Bearer $token" "$BOOTSEAL_VAULT/secrets/$name?api-version=7.5"
    done | jq -j .value
fi | base64 -d | gunzip >"$output"
echo "$digest  $output" | sha256sum --check --quiet
