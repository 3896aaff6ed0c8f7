#!/bin/bash
# Usage: az.sh OUTPUT SHA256 NAME...
set -euo pipefail
output=$1 digest=$2
shift 2

az login --identity --client-id "$BOOTSEAL_IDENTITY" --output none
for name; do
    az keyvault secret show --id "$BOOTSEAL_VAULT/secrets/$name" --query value --output tsv
done | base64 -d | gunzip >"$output"
echo "$digest  $output" | sha256sum --check --quiet
