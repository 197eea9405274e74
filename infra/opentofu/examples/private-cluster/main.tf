# A cluster with a private endpoint, in a VPC with no NAT gateway.
# With a NAT gateway, or endpoints that exist already, pass -var 'endpoints=[]'.

variable "cluster_name" {
  description = "Name of the EKS cluster"
  type        = string
}

variable "subnet_ids" {
  description = "Private subnets of the cluster's VPC, one per zone"
  type        = list(string)
}

variable "endpoints" {
  description = "Interface endpoints to create. The functions call these five services"
  type        = set(string)
  default     = ["ec2", "eks", "events", "ssm", "sts"]
}

data "aws_eks_cluster" "this" {
  name = var.cluster_name
}

data "aws_vpc" "this" {
  id = data.aws_eks_cluster.this.vpc_config[0].vpc_id
}

module "nodemedic" {
  source = "../.."

  cluster_name       = var.cluster_name
  subnet_ids         = var.subnet_ids
  security_group_ids = [aws_security_group.functions.id]
}

################################################################################
# Functions to the Kubernetes API
################################################################################

resource "aws_security_group" "functions" {
  name_prefix = "nodemedic-"
  description = "nodemedic's functions"
  vpc_id      = data.aws_vpc.this.id
}

resource "aws_vpc_security_group_egress_rule" "https" {
  security_group_id = aws_security_group.functions.id
  description       = "The Kubernetes API and AWS's APIs"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
  cidr_ipv4         = "0.0.0.0/0"
}

resource "aws_vpc_security_group_ingress_rule" "cluster" {
  security_group_id            = data.aws_eks_cluster.this.vpc_config[0].cluster_security_group_id
  description                  = "nodemedic's functions"
  ip_protocol                  = "tcp"
  from_port                    = 443
  to_port                      = 443
  referenced_security_group_id = aws_security_group.functions.id
}

################################################################################
# Functions to AWS
################################################################################

data "aws_vpc_endpoint_service" "this" {
  for_each = var.endpoints

  service      = each.key
  service_type = "Interface"
}

resource "aws_vpc_endpoint" "this" {
  for_each = var.endpoints

  vpc_id              = data.aws_vpc.this.id
  service_name        = data.aws_vpc_endpoint_service.this[each.key].service_name
  vpc_endpoint_type   = "Interface"
  private_dns_enabled = true
  subnet_ids          = var.subnet_ids
  security_group_ids  = [aws_security_group.endpoints.id]

  depends_on = [aws_vpc_security_group_ingress_rule.endpoints]
}

resource "aws_security_group" "endpoints" {
  name_prefix = "endpoints-"
  description = "Interface endpoints"
  vpc_id      = data.aws_vpc.this.id
}

# Private DNS routes the whole VPC to these endpoints, including nodes and Karpenter, so every CIDR block must be allowed.
resource "aws_vpc_security_group_ingress_rule" "endpoints" {
  for_each = toset(data.aws_vpc.this.cidr_block_associations[*].cidr_block)

  security_group_id = aws_security_group.endpoints.id
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
  cidr_ipv4         = each.key
}
