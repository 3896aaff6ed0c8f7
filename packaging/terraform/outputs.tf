output "custom_data" {
  description = "The stub in base64, as the custom_data of a VM or scale set takes it."
  value       = base64encode(local.sealed.stub)
  sensitive   = true
  depends_on  = [terraform_data.update]
}

output "name" {
  description = "The seal's name, as `bootseal list` shows it."
  value       = nonsensitive(local.sealed.name)
}
