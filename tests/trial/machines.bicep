// One VM on a one-machine stub, and a scale set of each orchestration mode on a shared stub.
@secure()
param vmStub string
@secure()
param sharedStub string
param image object
param size string
param sshKey string

var name = 'bootseal-trial'
var location = resourceGroup().location
var node = resourceId('Microsoft.ManagedIdentity/userAssignedIdentities', '${name}-node')
var reader = resourceId('Microsoft.ManagedIdentity/userAssignedIdentities', '${name}-reader')
var subnet = { id: resourceId('Microsoft.Network/virtualNetworks/subnets', name, 'machines') }
var addresses = [{ name: 'ip', properties: { primary: true, subnet: subnet } }]
// Azure demands a login. Its private key is thrown away.
var linux = {
  disablePasswordAuthentication: true
  ssh: { publicKeys: [{ path: '/home/trial/.ssh/authorized_keys', keyData: sshKey }] }
}

resource card 'Microsoft.Network/networkInterfaces@2023-04-01' = {
  name: '${name}-vm'
  location: location
  properties: { ipConfigurations: addresses }
}

resource vm 'Microsoft.Compute/virtualMachines@2023-03-01' = {
  name: '${name}-vm'
  location: location
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${node}': {} } }
  properties: {
    hardwareProfile: { vmSize: size }
    diagnosticsProfile: { bootDiagnostics: { enabled: true } }
    osProfile: {
      customData: vmStub
      computerName: 'vm'
      #disable-next-line adminusername-should-not-be-literal
      adminUsername: 'trial'
      linuxConfiguration: linux
    }
    storageProfile: {
      imageReference: image
      osDisk: { name: '${name}-vm', createOption: 'FromImage', deleteOption: 'Delete' }
    }
    networkProfile: { networkInterfaces: [{ id: card.id }] }
  }
}

var instance = {
  customData: sharedStub
  computerNamePrefix: 'instance'
  adminUsername: 'trial'
  linuxConfiguration: linux
}

resource uniform 'Microsoft.Compute/virtualMachineScaleSets@2023-03-01' = {
  name: '${name}-uniform'
  location: location
  sku: { name: size, capacity: 1 }
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${reader}': {} } }
  properties: {
    orchestrationMode: 'Uniform'
    overprovision: false
    upgradePolicy: { mode: 'Manual' }
    virtualMachineProfile: {
      diagnosticsProfile: { bootDiagnostics: { enabled: true } }
      osProfile: instance
      storageProfile: { imageReference: image, osDisk: { createOption: 'FromImage' } }
      networkProfile: {
        networkInterfaceConfigurations: [
          {
            name: '${name}-uniform'
            properties: { primary: true, ipConfigurations: addresses }
          }
        ]
      }
    }
  }
}

resource flexible 'Microsoft.Compute/virtualMachineScaleSets@2023-03-01' = {
  name: '${name}-flexible'
  location: location
  sku: { name: size, capacity: 1 }
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${reader}': {} } }
  properties: {
    orchestrationMode: 'Flexible'
    platformFaultDomainCount: 1
    virtualMachineProfile: {
      diagnosticsProfile: { bootDiagnostics: { enabled: true } }
      osProfile: instance
      storageProfile: { imageReference: image, osDisk: { createOption: 'FromImage', deleteOption: 'Delete' } }
      networkProfile: {
        networkApiVersion: '2020-11-01'
        networkInterfaceConfigurations: [
          {
            name: '${name}-flexible'
            properties: { primary: true, ipConfigurations: addresses, deleteOption: 'Delete' }
          }
        ]
      }
    }
  }
}
