terraform {
  required_version = ">= 1.4"
}

locals {
  # Marks every seal of this module, so that a destroy finds them all.
  prefix = "${lower(lookup(var.seal_options, "prefix", "bootseal-"))}${substr(terraform_data.salt.id, 0, 13)}-"

  options = merge(
    var.seal_options,
    { vault = var.vault, identity = join(",", var.identities), prefix = local.prefix },
    var.shared ? { shared = null } : {},
  )
  flags = [for name, value in local.options : value == null ? "--${name}" : "--${name}=${value}"]

  # These say how to reach the vault, and nothing about the seal.
  setting  = "^--(ca-file|cloud|config|credential|deadline|imds-endpoint|no-ca-keys|owner|proxy|vault|vault-suffix)="
  settings = [for flag in local.flags : flag if can(regex(local.setting, flag))]
  sealing  = [for flag in local.flags : flag if !can(regex(local.setting, flag))]

  # Only a change shows in this. Salted, so that equal payloads do not look equal in two states.
  fingerprint = sha256("${terraform_data.salt.id}${filesha256(var.payload_file)}")

  # A provisioner has no output, so the stub passes through a file, which is removed below.
  file = "${path.root}/.terraform/bootseal-${terraform_data.seal.id}.json"

  sealed = sensitive(terraform_data.stub.triggers_replace)
}

resource "terraform_data" "salt" {}

# Values reach the shell as arguments, never as script. The interpreter's last argument is `command`.
resource "terraform_data" "seal" {
  depends_on       = [terraform_data.revoke]
  triggers_replace = sensitive([var.vault, local.sealing, var.replace_with, var.shared ? null : local.fingerprint])

  provisioner "local-exec" {
    interpreter = concat(
      ["sh", "-ec", "umask 077; mkdir -p \"$(dirname \"$0\")\"; exec bootseal seal --json \"$@\" >\"$0\""],
      ["${path.root}/.terraform/bootseal-${self.id}.json"],
      local.flags,
      ["--"],
    )
    command = var.payload_file
    quiet   = true
  }
}

# The stub is kept in triggers_replace: `input` is copied to an `output` that plans show in full.
resource "terraform_data" "stub" {
  triggers_replace = sensitive(try(jsondecode(file(local.file)), null))

  lifecycle {
    ignore_changes       = [triggers_replace]
    replace_triggered_by = [terraform_data.seal]

    postcondition {
      condition     = self.triggers_replace != null
      error_message = "The sealed stub was lost before it reached the state. Apply with -replace on this module's terraform_data.seal."
    }
  }

  provisioner "local-exec" {
    interpreter = ["rm", "-f", "--"]
    command     = local.file
    quiet       = true
  }
}

# Only a destroy revokes. A stub that was replaced is still the custom data of old instances.
resource "terraform_data" "revoke" {
  triggers_replace = var.vault
  input            = { prefix = local.prefix, vault = var.vault, settings = [for flag in local.settings : flag if !startswith(flag, "--vault=")] }

  provisioner "local-exec" {
    when = destroy
    interpreter = concat(
      ["sh", "-ec", <<-END
        seals=$(bootseal list "$@")
        for name in $(printf '%s\n' "$seals" | cut -d ' ' -f 1); do
          case $name in "$0"*) bootseal revoke "$name" "$@" ;; esac
        done
      END
      , self.input.prefix],
      self.input.settings,
    )
    command = "--vault=${self.input.vault}"
    quiet   = true
  }
}

# The first run finds the payload unchanged, and writes nothing.
resource "terraform_data" "update" {
  count            = var.shared ? 1 : 0
  triggers_replace = [terraform_data.stub.id, local.fingerprint]

  # The environment is a provisioner's only private way to take a value from the state.
  provisioner "local-exec" {
    interpreter = concat(
      ["sh", "-ec", "stub=$STUB; unset STUB; printf %s \"$stub\" | bootseal update \"$@\"", "update"],
      local.settings,
      contains(local.flags, "--raw") ? ["--raw"] : [],
      ["--", "-"],
    )
    command     = var.payload_file
    environment = { STUB = nonsensitive(local.sealed.stub) }
    quiet       = true
  }
}
