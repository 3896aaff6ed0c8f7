terraform {
  required_version = ">= 1.4"
}

locals {
  options = merge(
    var.seal_options,
    { vault = var.vault, identity = join(",", var.identities) },
    var.shared ? { shared = null } : {},
  )
  flags = [for name, value in local.options : value == null ? "--${name}" : "--${name}=${value}"]

  # Only a change shows in this. Salted, so that equal payloads do not look equal in two states.
  fingerprint = sha256("${terraform_data.salt.id}${filesha256(var.payload_file)}")

  # A provisioner has no output, so the stub passes through a file, which is removed below.
  file = "${path.root}/.terraform/bootseal-${terraform_data.seal.id}.json"
}

resource "terraform_data" "salt" {}

# Values reach the shell as arguments, never as script. The interpreter's last argument is `command`.
resource "terraform_data" "seal" {
  triggers_replace = sensitive([local.flags, var.replace_with, var.shared ? null : local.fingerprint])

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

resource "terraform_data" "stub" {
  triggers_replace = terraform_data.seal.id
  input            = sensitive(try(jsondecode(file(local.file)), null))

  lifecycle {
    ignore_changes = [input]

    postcondition {
      condition     = self.output != null
      error_message = "The sealed stub was lost before it reached the state. Apply with -replace on this module's terraform_data.seal."
    }
  }

  provisioner "local-exec" {
    interpreter = ["rm", "-f", "--"]
    command     = local.file
    quiet       = true
  }
}

# Apart from the stub, whose sensitive value would hide this provisioner's errors.
resource "terraform_data" "revoke" {
  triggers_replace = terraform_data.stub.id
  input = {
    name  = nonsensitive(sensitive(terraform_data.stub.output.name))
    vault = nonsensitive(sensitive(terraform_data.stub.output.vault))
  }

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["bootseal", "revoke", "--vault", self.input.vault]
    command     = self.input.name
  }
}

# The first run finds the payload unchanged, and writes nothing.
resource "terraform_data" "update" {
  count            = var.shared ? 1 : 0
  triggers_replace = [terraform_data.revoke.id, local.fingerprint]

  # The environment is a provisioner's only private way to take a value from the state.
  provisioner "local-exec" {
    interpreter = concat(
      ["sh", "-ec", "stub=$STUB; unset STUB; printf %s \"$stub\" | bootseal update \"$@\"", "update"],
      [for flag in local.flags : flag if can(regex("^--(raw|no-ca-keys|credential|deadline|proxy|ca-file|config|vault-suffix|imds-endpoint)(=|$)", flag))],
      ["--", "-"],
    )
    command     = var.payload_file
    environment = { STUB = nonsensitive(sensitive(terraform_data.stub.output.stub)) }
    quiet       = true
  }
}
