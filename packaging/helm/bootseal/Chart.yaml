apiVersion: v2
name: bootseal
description: Keeps the bootstrap data of Cluster API machines out of Azure custom data
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from this version.
kubeVersion: ">=1.30.0-0"
keywords: [azure, cluster-api, key-vault]
