variable "payload_file" {
  description = "The path of what would have been the custom data. A path, so that neither a plan nor the state holds the content."
  type        = string

  validation {
    condition     = fileexists(var.payload_file)
    error_message = "payload_file must be the path of a file that exists."
  }
}

variable "vault" {
  description = "The vault's name or URL."
  type        = string
}

variable "identities" {
  description = "The client IDs or resource IDs of the machine's user-assigned identities."
  type        = list(string)
}

variable "shared" {
  description = "A shared stub stays valid when Terraform replaces the VM, and stays the same when the payload changes. With false, the first boot deletes the secrets, so replace_with must cover whatever replaces the VM."
  type        = bool
  default     = true
}

variable "replace_with" {
  description = "Any value. When it changes, the payload is sealed anew."
  type        = any
  default     = null
}

variable "seal_options" {
  description = "Further options of `bootseal seal` without their dashes, such as { label = \"web\" }. An option that takes no value is set to null."
  type        = map(string)
  default     = {}
}
