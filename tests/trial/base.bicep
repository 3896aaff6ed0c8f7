// What the machines need: identities, a network with a way out and none in, and a place for the agent.
param storageName string

var name = 'bootseal-trial'
var location = resourceGroup().location

resource node 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-node'
  location: location
}

resource reader 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-reader'
  location: location
}

resource address 'Microsoft.Network/publicIPAddresses@2023-04-01' = {
  name: name
  location: location
  sku: { name: 'Standard' }
  properties: { publicIPAllocationMethod: 'Static' }
}

// A new subnet has no outbound access of its own, and a flexible scale set never has.
resource gateway 'Microsoft.Network/natGateways@2023-04-01' = {
  name: name
  location: location
  sku: { name: 'Standard' }
  properties: { publicIpAddresses: [{ id: address.id }] }
}

resource network 'Microsoft.Network/virtualNetworks@2023-04-01' = {
  name: name
  location: location
  properties: {
    addressSpace: { addressPrefixes: ['10.0.0.0/24'] }
    subnets: [
      {
        name: 'machines'
        properties: { addressPrefix: '10.0.0.0/24', natGateway: { id: gateway.id } }
      }
    ]
  }
}

// The agent is no secret, but its container is private: the stubs carry a signed URL.
resource storage 'Microsoft.Storage/storageAccounts@2023-01-01' = {
  name: storageName
  location: location
  kind: 'StorageV2'
  sku: { name: 'Standard_LRS' }
  properties: {
    allowBlobPublicAccess: false
    allowSharedKeyAccess: true
    minimumTlsVersion: 'TLS1_2'
  }

  resource blobs 'blobServices' existing = {
    name: 'default'

    resource container 'containers' = {
      name: 'agent'
    }
  }
}

output blobEndpoint string = storage.properties.primaryEndpoints.blob
