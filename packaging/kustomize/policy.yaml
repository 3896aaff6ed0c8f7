apiVersion: capi.bootseal/v1
kind: SealPolicy
metadata:
  name: ${CLUSTER_NAME}
  namespace: default
spec:
  clusterName: ${CLUSTER_NAME}
  vault:
    create:
      subscriptionID: ${AZURE_SUBSCRIPTION_ID}
      resourceGroup: ${BOOTSEAL_RESOURCE_GROUP:=bootseal}
  identities:
    - azure:///subscriptions/${AZURE_SUBSCRIPTION_ID}/resourceGroups/${BOOTSEAL_RESOURCE_GROUP:=bootseal}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/${BOOTSEAL_NODE_IDENTITY:=nodes}
  # CAPZ's images lack the agent. A machine whose image has it downloads nothing.
  node:
    agent:
      url: ${BOOTSEAL_AGENT_URL}
      sha256: ${BOOTSEAL_AGENT_SHA256}
