# Written by `bootseal-controller crds`. Do not edit.
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "clusterctl.cluster.x-k8s.io": "",
      "clusterctl.cluster.x-k8s.io/move": ""
    },
    "name": "sealpolicies.capi.bootseal"
  },
  "spec": {
    "group": "capi.bootseal",
    "names": {
      "categories": [
        "cluster-api"
      ],
      "kind": "SealPolicy",
      "plural": "sealpolicies",
      "singular": "sealpolicy"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.clusterName",
            "name": "Cluster",
            "type": "string"
          },
          {
            "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status",
            "name": "Ready",
            "type": "string"
          },
          {
            "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason",
            "name": "Reason",
            "type": "string"
          },
          {
            "jsonPath": ".status.sealed",
            "name": "Sealed",
            "type": "integer"
          },
          {
            "jsonPath": ".status.held",
            "name": "Held",
            "type": "integer"
          },
          {
            "jsonPath": ".status.refused",
            "name": "Refused",
            "type": "integer"
          },
          {
            "jsonPath": ".status.exempt",
            "name": "Exempt",
            "type": "integer"
          },
          {
            "jsonPath": ".status.unprotected",
            "name": "Unprotected",
            "type": "integer"
          },
          {
            "jsonPath": ".status.awaitingCleanup",
            "name": "Cleanup",
            "type": "integer"
          },
          {
            "jsonPath": ".status.vault",
            "name": "Vault",
            "priority": 1,
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "Which machines of a cluster have their bootstrap data sealed, and how.",
            "properties": {
              "spec": {
                "description": "Which machines of a cluster have their bootstrap data sealed, and how.",
                "properties": {
                  "cleanupDeadline": {
                    "description": "How long a failing clean-up may delay a deletion, such as 30m; by default 1h.",
                    "nullable": true,
                    "type": "string"
                  },
                  "clusterName": {
                    "description": "The Cluster, in this namespace. It need not exist yet.",
                    "maxLength": 63,
                    "minLength": 1,
                    "nullable": true,
                    "type": "string"
                  },
                  "clusterSelector": {
                    "description": "The labels of the Clusters in this namespace that it applies to, in place of a name.",
                    "nullable": true,
                    "properties": {
                      "matchExpressions": {
                        "description": "matchExpressions is a list of label selector requirements. The requirements are ANDed.",
                        "items": {
                          "description": "A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.",
                          "properties": {
                            "key": {
                              "description": "key is the label key that the selector applies to.",
                              "type": "string"
                            },
                            "operator": {
                              "description": "operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.",
                              "type": "string"
                            },
                            "values": {
                              "description": "values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.",
                              "items": {
                                "type": "string"
                              },
                              "type": "array"
                            }
                          },
                          "required": [
                            "key",
                            "operator"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      },
                      "matchLabels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "description": "matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is \"key\", the operator is \"In\", and the values array contains only \"value\". The requirements are ANDed.",
                        "type": "object"
                      }
                    },
                    "type": "object"
                  },
                  "dryRun": {
                    "description": "Report what the policy would do, and change nothing.",
                    "type": "boolean"
                  },
                  "exemptions": {
                    "description": "Machines whose bootstrap data stays as it is.",
                    "nullable": true,
                    "properties": {
                      "allowOptOut": {
                        "default": false,
                        "description": "Whether the annotation capi.bootseal/opt-out: \"true\" exempts a machine.",
                        "type": "boolean"
                      },
                      "formats": {
                        "default": [],
                        "description": "Formats, such as ignition or talos.",
                        "items": {
                          "type": "string"
                        },
                        "type": "array"
                      },
                      "operatingSystems": {
                        "default": [],
                        "description": "Operating systems, such as windows.",
                        "items": {
                          "type": "string"
                        },
                        "type": "array"
                      },
                      "users": {
                        "default": [],
                        "description": "Kubernetes users who write bootstrap Secrets.",
                        "items": {
                          "type": "string"
                        },
                        "type": "array"
                      }
                    },
                    "type": "object"
                  },
                  "externalCA": {
                    "description": "Keeps the keys of a new cluster's three CAs in Key Vault.",
                    "nullable": true,
                    "properties": {
                      "intermediates": {
                        "description": "The CAs whose certificates you supply: cluster, etcd or front-proxy. The others sign their own.",
                        "items": {
                          "type": "string"
                        },
                        "type": "array"
                      },
                      "vault": {
                        "description": "The name or URL of a vault in the operator's allow.caVaults.",
                        "type": "string"
                      }
                    },
                    "required": [
                      "vault"
                    ],
                    "type": "object"
                  },
                  "identities": {
                    "description": "Resource IDs of user-assigned identities. A machine must have one of them attached.",
                    "items": {
                      "type": "string"
                    },
                    "maxItems": 16,
                    "minItems": 1,
                    "type": "array"
                  },
                  "node": {
                    "description": "Settings that travel to the machine in its stub.",
                    "nullable": true,
                    "properties": {
                      "agent": {
                        "description": "Where to get the agent if the image has none.",
                        "nullable": true,
                        "properties": {
                          "sha256": {
                            "description": "The binary's SHA-256, in hexadecimal.",
                            "type": "string"
                          },
                          "url": {
                            "description": "A URL on the operator's allow-list.",
                            "type": "string"
                          }
                        },
                        "required": [
                          "sha256",
                          "url"
                        ],
                        "type": "object"
                      },
                      "agentInImage": {
                        "description": "The Ignition images have the agent. Unless rules.sealed is enforce, Ignition machines are sealed only with this or agent.",
                        "type": "boolean"
                      },
                      "bootDeadline": {
                        "description": "How long the boot waits for its payload; by default 3m.",
                        "nullable": true,
                        "type": "string"
                      },
                      "deadline": {
                        "description": "How long the agent keeps trying after that; by default 1h.",
                        "nullable": true,
                        "type": "string"
                      },
                      "proxy": {
                        "description": "The egress proxy's URL.",
                        "nullable": true,
                        "type": "string"
                      },
                      "trustRoots": {
                        "description": "Trust roots besides the system's, as PEM.",
                        "nullable": true,
                        "type": "string"
                      }
                    },
                    "type": "object"
                  },
                  "rules": {
                    "description": "What a broken rule causes.",
                    "nullable": true,
                    "properties": {
                      "noCAKeys": {
                        "description": "For bootstrap data with a CA's private key; by default off.",
                        "enum": [
                          "enforce",
                          "warn",
                          "audit",
                          "off"
                        ],
                        "nullable": true,
                        "type": "string"
                      },
                      "sealed": {
                        "description": "For bootstrap data that cannot be sealed; by default enforce.",
                        "enum": [
                          "enforce",
                          "warn",
                          "audit",
                          "off"
                        ],
                        "nullable": true,
                        "type": "string"
                      }
                    },
                    "type": "object"
                  },
                  "selector": {
                    "description": "The labels of the Machines and MachinePools that it applies to; by default, all.",
                    "nullable": true,
                    "properties": {
                      "matchExpressions": {
                        "description": "matchExpressions is a list of label selector requirements. The requirements are ANDed.",
                        "items": {
                          "description": "A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.",
                          "properties": {
                            "key": {
                              "description": "key is the label key that the selector applies to.",
                              "type": "string"
                            },
                            "operator": {
                              "description": "operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.",
                              "type": "string"
                            },
                            "values": {
                              "description": "values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.",
                              "items": {
                                "type": "string"
                              },
                              "type": "array"
                            }
                          },
                          "required": [
                            "key",
                            "operator"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      },
                      "matchLabels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "description": "matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is \"key\", the operator is \"In\", and the values array contains only \"value\". The requirements are ANDed.",
                        "type": "object"
                      }
                    },
                    "type": "object"
                  },
                  "vault": {
                    "description": "Where the ciphertext goes.",
                    "properties": {
                      "create": {
                        "description": "Makes a vault for this policy, and lets its identities get secrets.",
                        "nullable": true,
                        "properties": {
                          "location": {
                            "description": "The region; by default the resource group's.",
                            "nullable": true,
                            "type": "string"
                          },
                          "resourceGroup": {
                            "description": "A resource group that exists, or that Cluster API will make.",
                            "type": "string"
                          },
                          "subscriptionID": {
                            "description": "A subscription on the operator's allow-list.",
                            "type": "string"
                          }
                        },
                        "required": [
                          "resourceGroup",
                          "subscriptionID"
                        ],
                        "type": "object"
                      },
                      "name": {
                        "description": "The name or URL of an existing vault on the operator's allow-list.",
                        "nullable": true,
                        "type": "string"
                      }
                    },
                    "type": "object",
                    "x-kubernetes-validations": [
                      {
                        "message": "give either name or create",
                        "rule": "has(self.name) != has(self.create)"
                      }
                    ]
                  }
                },
                "required": [
                  "identities",
                  "vault"
                ],
                "type": "object",
                "x-kubernetes-validations": [
                  {
                    "message": "give either clusterName or clusterSelector",
                    "rule": "has(self.clusterName) != has(self.clusterSelector)"
                  }
                ]
              },
              "status": {
                "description": "What the controller last saw. A MachinePool counts as one machine.",
                "nullable": true,
                "properties": {
                  "awaitingCleanup": {
                    "description": "Seals that are still in the vault, and are to be deleted now or once a node has joined.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "conditions": {
                    "description": "Ready, VaultReachable and AdmissionActive; with externalCA, CAReady and CertificatesFresh too.",
                    "items": {
                      "description": "Condition contains details for one aspect of the current state of this API Resource.",
                      "properties": {
                        "lastTransitionTime": {
                          "description": "lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.",
                          "format": "date-time",
                          "type": "string"
                        },
                        "message": {
                          "description": "message is a human readable message indicating details about the transition. This may be an empty string.",
                          "type": "string"
                        },
                        "observedGeneration": {
                          "description": "observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.",
                          "format": "int64",
                          "type": "integer"
                        },
                        "reason": {
                          "description": "reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.",
                          "type": "string"
                        },
                        "status": {
                          "description": "status of the condition, one of True, False, Unknown.",
                          "type": "string"
                        },
                        "type": {
                          "description": "type of condition in CamelCase or in foo.example.com/CamelCase.",
                          "type": "string"
                        }
                      },
                      "required": [
                        "lastTransitionTime",
                        "message",
                        "reason",
                        "status",
                        "type"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "dryRun": {
                    "description": "In a dry run: the counts that there would be, once every Machine had been replaced.",
                    "nullable": true,
                    "properties": {
                      "exempt": {
                        "description": "Machines that would be exempt.",
                        "format": "uint32",
                        "minimum": 0.0,
                        "type": "integer"
                      },
                      "held": {
                        "description": "Machines that would wait for something else to change.",
                        "format": "uint32",
                        "minimum": 0.0,
                        "type": "integer"
                      },
                      "refused": {
                        "description": "Machines that would break an enforced rule.",
                        "format": "uint32",
                        "minimum": 0.0,
                        "type": "integer"
                      },
                      "sealed": {
                        "description": "Machines that would get a stub.",
                        "format": "uint32",
                        "minimum": 0.0,
                        "type": "integer"
                      },
                      "unprotected": {
                        "description": "Machines that would get plain bootstrap data without an exemption.",
                        "format": "uint32",
                        "minimum": 0.0,
                        "type": "integer"
                      }
                    },
                    "required": [
                      "exempt",
                      "held",
                      "refused",
                      "sealed",
                      "unprotected"
                    ],
                    "type": "object"
                  },
                  "exempt": {
                    "description": "Machines with an exemption.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "findings": {
                    "description": "Up to 20 machines that there is something to say about, the most urgent first.",
                    "items": {
                      "description": "Why one machine is not simply sealed.",
                      "properties": {
                        "machine": {
                          "description": "Its kind and name.",
                          "type": "string"
                        },
                        "message": {
                          "description": "The cause, in full.",
                          "type": "string"
                        },
                        "reason": {
                          "description": "The cause, in one word.",
                          "type": "string"
                        }
                      },
                      "required": [
                        "machine",
                        "message",
                        "reason"
                      ],
                      "type": "object"
                    },
                    "type": "array"
                  },
                  "held": {
                    "description": "Machines whose bootstrap data is withheld, so that no VM is built yet.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "notJoined": {
                    "description": "Machines that have long had their bootstrap data, and still lack a node.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "observedGeneration": {
                    "description": "The generation of the spec that this describes.",
                    "format": "int64",
                    "type": "integer"
                  },
                  "refused": {
                    "description": "Machines whose bootstrap data broke an enforced rule.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "sealed": {
                    "description": "Machines that were given a stub.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "unprotected": {
                    "description": "Machines that were given plain bootstrap data without an exemption.",
                    "format": "uint32",
                    "minimum": 0.0,
                    "type": "integer"
                  },
                  "unselectedClusters": {
                    "description": "The Clusters that clusterSelector does not select. The guard covers all others.",
                    "items": {
                      "type": "string"
                    },
                    "type": "array"
                  },
                  "vault": {
                    "description": "The vault's URL.",
                    "type": "string"
                  }
                },
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "SealPolicy",
            "type": "object"
          }
        },
        "served": true,
        "storage": true,
        "subresources": {
          "status": {}
        }
      }
    ]
  }
}
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "clusterctl.cluster.x-k8s.io": ""
    },
    "name": "sealbindings.capi.bootseal"
  },
  "spec": {
    "group": "capi.bootseal",
    "names": {
      "kind": "SealBinding",
      "plural": "sealbindings",
      "singular": "sealbinding"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.clusterName",
            "name": "Cluster",
            "type": "string"
          },
          {
            "jsonPath": ".spec.policyName",
            "name": "Policy",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "Keeps a cluster's machines from plain bootstrap data after their policy has gone.",
            "properties": {
              "spec": {
                "description": "The record that a policy has selected these machines. It outlasts the policy, so that they go\nback to plain bootstrap data only when someone deletes it.",
                "properties": {
                  "clusterName": {
                    "description": "The Cluster.",
                    "type": "string"
                  },
                  "policyName": {
                    "description": "The SealPolicy that first selected them.",
                    "type": "string"
                  },
                  "selector": {
                    "description": "The labels of the Machines and MachinePools; by default, all.",
                    "nullable": true,
                    "properties": {
                      "matchExpressions": {
                        "description": "matchExpressions is a list of label selector requirements. The requirements are ANDed.",
                        "items": {
                          "description": "A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.",
                          "properties": {
                            "key": {
                              "description": "key is the label key that the selector applies to.",
                              "type": "string"
                            },
                            "operator": {
                              "description": "operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.",
                              "type": "string"
                            },
                            "values": {
                              "description": "values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.",
                              "items": {
                                "type": "string"
                              },
                              "type": "array"
                            }
                          },
                          "required": [
                            "key",
                            "operator"
                          ],
                          "type": "object"
                        },
                        "type": "array"
                      },
                      "matchLabels": {
                        "additionalProperties": {
                          "type": "string"
                        },
                        "description": "matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is \"key\", the operator is \"In\", and the values array contains only \"value\". The requirements are ANDed.",
                        "type": "object"
                      }
                    },
                    "type": "object"
                  }
                },
                "required": [
                  "clusterName",
                  "policyName"
                ],
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "SealBinding",
            "type": "object"
          }
        },
        "served": true,
        "storage": true
      }
    ]
  }
}
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "clusterctl.cluster.x-k8s.io": ""
    },
    "name": "seals.capi.bootseal"
  },
  "spec": {
    "group": "capi.bootseal",
    "names": {
      "kind": "Seal",
      "plural": "seals",
      "singular": "seal"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.clusterName",
            "name": "Cluster",
            "type": "string"
          },
          {
            "jsonPath": ".spec.machineName",
            "name": "Machine",
            "type": "string"
          },
          {
            "jsonPath": ".spec.pool",
            "name": "Pool",
            "type": "boolean"
          },
          {
            "jsonPath": ".spec.vault",
            "name": "Vault",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "The controller's record of one upload to a vault. It holds no key.",
            "properties": {
              "spec": {
                "description": "The record of one upload, written before it starts. It holds no key.",
                "properties": {
                  "builtBefore": {
                    "description": "Whether the pool's scale set existed already, with other custom data.",
                    "type": "boolean"
                  },
                  "certificates": {
                    "description": "The name of a control plane's second envelope, which has its certificates.",
                    "nullable": true,
                    "type": "string"
                  },
                  "certified": {
                    "description": "The node, the address and the half day for which the signer has published them.",
                    "nullable": true,
                    "type": "string"
                  },
                  "cleanupDeadlineSeconds": {
                    "description": "How long a failing clean-up may delay this record's deletion.",
                    "format": "int64",
                    "type": "integer"
                  },
                  "clusterName": {
                    "description": "The Cluster.",
                    "type": "string"
                  },
                  "machineName": {
                    "description": "The Machine or MachinePool.",
                    "type": "string"
                  },
                  "name": {
                    "description": "The seal's name in the vault.",
                    "type": "string"
                  },
                  "policyName": {
                    "description": "The SealPolicy that asked for it.",
                    "type": "string"
                  },
                  "pool": {
                    "description": "Whether it is a MachinePool.",
                    "type": "boolean"
                  },
                  "rekey": {
                    "description": "The pool's annotation capi.bootseal/rekey at the time.",
                    "nullable": true,
                    "type": "string"
                  },
                  "secretName": {
                    "description": "The bootstrap Secret.",
                    "type": "string"
                  },
                  "vault": {
                    "description": "The vault's URL.",
                    "type": "string"
                  }
                },
                "required": [
                  "cleanupDeadlineSeconds",
                  "clusterName",
                  "machineName",
                  "name",
                  "policyName",
                  "pool",
                  "secretName",
                  "vault"
                ],
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "Seal",
            "type": "object"
          }
        },
        "served": true,
        "storage": true
      }
    ]
  }
}
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "clusterctl.cluster.x-k8s.io": ""
    },
    "name": "sealvaults.capi.bootseal"
  },
  "spec": {
    "group": "capi.bootseal",
    "names": {
      "kind": "SealVault",
      "plural": "sealvaults",
      "singular": "sealvault"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.clusterName",
            "name": "Cluster",
            "type": "string"
          },
          {
            "jsonPath": ".spec.policyName",
            "name": "Policy",
            "type": "string"
          },
          {
            "jsonPath": ".spec.place.resourceGroup",
            "name": "Group",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "The controller's record of a vault that it made, and deletes with the cluster.",
            "properties": {
              "spec": {
                "description": "The record of a vault that the controller makes, written before it starts.",
                "properties": {
                  "cleanupDeadlineSeconds": {
                    "description": "How long a failing clean-up may delay this record's deletion.",
                    "format": "int64",
                    "type": "integer"
                  },
                  "clusterName": {
                    "description": "The Cluster.",
                    "type": "string"
                  },
                  "granted": {
                    "default": [],
                    "description": "The identities that have been given the right to get secrets.",
                    "items": {
                      "type": "string"
                    },
                    "type": "array"
                  },
                  "place": {
                    "description": "Where it is. Its name is this record's.",
                    "properties": {
                      "location": {
                        "description": "The region; by default the resource group's.",
                        "nullable": true,
                        "type": "string"
                      },
                      "resourceGroup": {
                        "description": "A resource group that exists, or that Cluster API will make.",
                        "type": "string"
                      },
                      "subscriptionID": {
                        "description": "A subscription on the operator's allow-list.",
                        "type": "string"
                      }
                    },
                    "required": [
                      "resourceGroup",
                      "subscriptionID"
                    ],
                    "type": "object"
                  },
                  "policyName": {
                    "description": "The SealPolicy that asked for it.",
                    "type": "string"
                  }
                },
                "required": [
                  "cleanupDeadlineSeconds",
                  "clusterName",
                  "place",
                  "policyName"
                ],
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "SealVault",
            "type": "object"
          }
        },
        "served": true,
        "storage": true
      }
    ]
  }
}
---
{
  "apiVersion": "apiextensions.k8s.io/v1",
  "kind": "CustomResourceDefinition",
  "metadata": {
    "labels": {
      "clusterctl.cluster.x-k8s.io": ""
    },
    "name": "sealauthorities.capi.bootseal"
  },
  "spec": {
    "group": "capi.bootseal",
    "names": {
      "kind": "SealAuthority",
      "plural": "sealauthorities",
      "singular": "sealauthority"
    },
    "scope": "Namespaced",
    "versions": [
      {
        "additionalPrinterColumns": [
          {
            "jsonPath": ".spec.vault",
            "name": "Vault",
            "type": "string"
          },
          {
            "jsonPath": ".status.reason",
            "name": "State",
            "type": "string"
          },
          {
            "jsonPath": ".metadata.creationTimestamp",
            "name": "Age",
            "type": "date"
          }
        ],
        "name": "v1",
        "schema": {
          "openAPIV3Schema": {
            "description": "The certificate authorities of a cluster, whose keys are in Key Vault. It holds no key.",
            "properties": {
              "spec": {
                "description": "It has its Cluster's name, and outlasts the policy: the cluster cannot do without its signer.",
                "properties": {
                  "cas": {
                    "additionalProperties": {
                      "description": "One certificate authority.",
                      "properties": {
                        "accepted": {
                          "description": "The certificates that the signer has checked, and uses.",
                          "nullable": true,
                          "type": "string"
                        },
                        "certificate": {
                          "description": "Yours to set for an intermediate: its certificate in PEM, and any that are above it.",
                          "nullable": true,
                          "type": "string"
                        },
                        "keyVersion": {
                          "description": "The version of its key. The key's name follows from the namespace and the cluster.",
                          "type": "string"
                        },
                        "request": {
                          "description": "For an intermediate: the certificate request to have signed, in PEM.",
                          "nullable": true,
                          "type": "string"
                        }
                      },
                      "required": [
                        "keyVersion"
                      ],
                      "type": "object"
                    },
                    "default": {},
                    "description": "By name: cluster, etcd and front-proxy. Empty until their keys are made.",
                    "type": "object"
                  },
                  "clusterName": {
                    "description": "The Cluster.",
                    "type": "string"
                  },
                  "vault": {
                    "description": "The URL of the vault with the keys.",
                    "type": "string"
                  }
                },
                "required": [
                  "clusterName",
                  "vault"
                ],
                "type": "object"
              },
              "status": {
                "description": "What the signer last saw.",
                "nullable": true,
                "properties": {
                  "expiries": {
                    "additionalProperties": {
                      "format": "int64",
                      "type": "integer"
                    },
                    "default": {},
                    "description": "When each CA and the kubeconfig expire, in seconds since 1970.",
                    "type": "object"
                  },
                  "message": {
                    "default": "",
                    "description": "The cause, in full.",
                    "type": "string"
                  },
                  "reason": {
                    "default": "",
                    "description": "Ready, or the cause in one word.",
                    "type": "string"
                  }
                },
                "type": "object"
              }
            },
            "required": [
              "spec"
            ],
            "title": "SealAuthority",
            "type": "object"
          }
        },
        "served": true,
        "storage": true,
        "subresources": {
          "status": {}
        }
      }
    ]
  }
}
