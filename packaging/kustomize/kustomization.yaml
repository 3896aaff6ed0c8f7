# Makes a cluster template of CAPZ seal its machines' bootstrap data. See docs/cluster-api.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - policy.yaml

patches:
  - target: {kind: AzureMachineTemplate}
    patch: |
      - {op: add, path: /spec/template/spec/identity, value: UserAssigned}
  - target: {kind: AzureMachinePool}
    patch: |
      - {op: add, path: /spec/identity, value: UserAssigned}

# Nothing matches, so an entry is made at the end of each list. The first stays first: CAPZ
# gives that one to the cloud provider.
replacements:
  - source: {kind: SealPolicy, fieldPath: spec.identities.0}
    targets:
      - select: {kind: AzureMachineTemplate}
        fieldPaths: ["spec.template.spec.userAssignedIdentities.[providerID=no-such-identity].providerID"]
        options: {create: true}
      - select: {kind: AzureMachinePool}
        fieldPaths: ["spec.userAssignedIdentities.[providerID=no-such-identity].providerID"]
        options: {create: true}
