# Keeps an EC2NodeClass up to date through a deployed nodeclass function: no
# kubectl, no Kubernetes provider and no route to the cluster.

variable "cluster_name" {
  description = "Name of an EKS cluster that has nodemedic"
  type        = string
}

variable "node_role_name" {
  description = "IAM role of the nodes"
  type        = string
}

variable "ami_id" {
  description = "AL2023 image of the nodes. Karpenter replaces them when it changes"
  type        = string
}

# Beside the module, use module.nodemedic.function_arns["nodeclass"] instead.
data "aws_ssm_parameter" "nodemedic" {
  name = "/nodemedic/${var.cluster_name}/deployment"
}

locals {
  discovery = [{ tags = { "karpenter.sh/discovery" = var.cluster_name } }]

  nodeclass = {
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = "default" }
    spec = {
      role                       = var.node_role_name
      amiFamily                  = "AL2023"
      amiSelectorTerms           = [{ id = var.ami_id }]
      subnetSelectorTerms        = local.discovery
      securityGroupSelectorTerms = local.discovery
    }
  }
}

resource "aws_lambda_invocation" "nodeclass" {
  function_name = jsondecode(data.aws_ssm_parameter.nodemedic.insecure_value).functions.nodeclass

  # A changed input invokes the function again. If that fails the run fails, and
  # the next run tries again. Destroying this resource invokes nothing.
  lifecycle_scope = "CREATE_ONLY"

  input = jsonencode({
    action   = "apply"
    manifest = yamlencode(local.nodeclass)
    wait     = true # until Karpenter reports Ready
  })
}

output "result" {
  description = "Result of the invocation"
  value       = jsondecode(aws_lambda_invocation.nodeclass.result)
}
