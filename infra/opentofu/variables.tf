variable "cluster_name" {
  description = "Name of the EKS cluster, in the provider's account and region"
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[0-9A-Za-z][0-9A-Za-z_-]{0,99}$", var.cluster_name))
    error_message = "cluster_name must be a cluster's name, not its ARN: up to 100 letters, digits, hyphens and underscores."
  }
}

################################################################################
# Function modes
################################################################################

variable "dry_run" {
  description = "Put every function in dry run: it decides and logs, and changes nothing"
  type        = bool
  default     = false
  nullable    = false
}

variable "reaper_mode" {
  description = "`enabled`, `dry-run` or `disabled`. The reaper removes the Nodes of terminated instances"
  type        = string
  default     = "enabled"
  nullable    = false

  validation {
    condition     = contains(["enabled", "dry-run", "disabled"], var.reaper_mode)
    error_message = "reaper_mode must be enabled, dry-run or disabled."
  }

  validation {
    condition     = toset([var.reaper_mode, var.drainer_mode, var.nodeclass_mode]) != toset(["disabled"])
    error_message = "At least one of reaper_mode, drainer_mode and nodeclass_mode must not be disabled."
  }
}

variable "drainer_mode" {
  description = "`enabled`, `dry-run` or `disabled`. The drainer moves the pods off a node before its instance is interrupted"
  type        = string
  default     = "enabled"
  nullable    = false

  validation {
    condition     = contains(["enabled", "dry-run", "disabled"], var.drainer_mode)
    error_message = "drainer_mode must be enabled, dry-run or disabled."
  }
}

variable "nodeclass_mode" {
  description = "`enabled`, `dry-run` or `disabled`. The nodeclass function updates and heals EC2NodeClasses"
  type        = string
  default     = "enabled"
  nullable    = false

  validation {
    condition     = contains(["enabled", "dry-run", "disabled"], var.nodeclass_mode)
    error_message = "nodeclass_mode must be enabled, dry-run or disabled."
  }
}

variable "doctor_mode" {
  description = "`enabled`, `dry-run` or `disabled`. The doctor function diagnoses the cluster and publishes an event for each finding. In dry run it publishes nothing"
  type        = string
  default     = "enabled"
  nullable    = false

  validation {
    condition     = contains(["enabled", "dry-run", "disabled"], var.doctor_mode)
    error_message = "doctor_mode must be enabled, dry-run or disabled."
  }
}

variable "fencer_mode" {
  description = "`enabled`, `dry-run` or `disabled`. The fencer terminates hung instances. Only when it is enabled may any role terminate one"
  type        = string
  default     = "disabled"
  nullable    = false

  validation {
    condition     = contains(["enabled", "dry-run", "disabled"], var.fencer_mode)
    error_message = "fencer_mode must be enabled, dry-run or disabled."
  }
}

################################################################################
# Settings of the functions
################################################################################

variable "event_bus_name" {
  description = "Existing bus that receives outcome events. AWS's own events are always read from the default bus"
  type        = string
  default     = "default"
  nullable    = false

  validation {
    condition     = can(regex("^[0-9A-Za-z._-]{1,256}$", var.event_bus_name))
    error_message = "event_bus_name must be a bus's name, not its ARN."
  }
}

variable "extra_finalizers" {
  description = "Finalizers, besides Karpenter's, that the reaper may remove once the instance is terminated"
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.extra_finalizers : can(regex("^[0-9A-Za-z._/-]+$", name))])
    error_message = "Each of extra_finalizers must be one finalizer's name, such as example.com/cleanup."
  }
}

variable "last_call" {
  description = "Just before an interruption, gracefully delete the pods that a PodDisruptionBudget or an annotation still protects"
  type        = bool
  default     = true
  nullable    = false
}

variable "surge" {
  description = "Start a Deployment's replacement pod before the old one is evicted"
  type        = bool
  default     = true
  nullable    = false
}

variable "surge_timeout" {
  description = "Maximum time for which a voluntary drain waits for a replacement pod to become ready"
  type        = string
  default     = "10m"
  nullable    = false

  validation {
    condition     = can(regex("^[1-9][0-9]*[hms]([0-9]+[ms])*$", var.surge_timeout))
    error_message = "surge_timeout must be more than zero, in hours, minutes and seconds, such as 10m or 1h30m."
  }
}

variable "surge_overlap" {
  description = "Time for which a pod behind a Service keeps running after its replacement is ready, so that load balancers can register the replacement"
  type        = string
  default     = "30s"
  nullable    = false

  validation {
    condition     = can(regex("^([0-9]+([.][0-9]+)?[hms])+$", var.surge_overlap))
    error_message = "surge_overlap must be in hours, minutes and seconds, such as 30s or 0s."
  }
}

variable "drain_timeout" {
  description = "Maximum time for which a lifecycle hook delays a termination. If unset, Auto Scaling's limit for the hook applies"
  type        = string
  default     = null

  validation {
    condition     = var.drain_timeout == null || can(regex("^([1-9][0-9]*[hms]([0-9]+[ms])*)?$", var.drain_timeout))
    error_message = "drain_timeout must be unset, or more than zero in hours, minutes and seconds, such as 15m or 1h30m."
  }
}

variable "load_balancer_hold" {
  description = "Minimum duration of a voluntary drain or a lifecycle hook, so that load balancers can deregister the node"
  type        = string
  default     = "0s"
  nullable    = false

  validation {
    condition     = can(regex("^([0-9]+([.][0-9]+)?[hms])+$", var.load_balancer_hold))
    error_message = "load_balancer_hold must be in hours, minutes and seconds, such as 5m or 90s."
  }
}

variable "auto_scaling_groups" {
  description = "Auto Scaling groups whose termination hooks the drainer handles. With none, it has no Auto Scaling permissions"
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.auto_scaling_groups : can(regex("^[^,:*?$ ][^,:*?$]*$", name))])
    error_message = "Each of auto_scaling_groups must be one group's name, not an ARN or a wildcard."
  }
}

variable "lifecycle_hooks" {
  description = "Names of the termination hooks that the drainer completes"
  type        = list(string)
  default     = ["nodemedic"]
  nullable    = false

  validation {
    condition     = length(var.lifecycle_hooks) > 0 && alltrue([for name in var.lifecycle_hooks : can(regex("^[0-9A-Za-z_/-]+$", name))])
    error_message = "lifecycle_hooks must have one or more hooks' names."
  }
}

variable "maintenance" {
  description = "`retirement` drains a node before a scheduled retirement or stop, and `all` before all scheduled maintenance"
  type        = string
  default     = "retirement"
  nullable    = false

  validation {
    condition     = contains(["retirement", "all"], var.maintenance)
    error_message = "maintenance must be retirement or all."
  }
}

variable "maintenance_lead" {
  description = "How long before scheduled maintenance a node is drained"
  type        = string
  default     = "1h"
  nullable    = false

  validation {
    condition     = can(regex("^[1-9][0-9]*[hms]([0-9]+[ms])*$", var.maintenance_lead))
    error_message = "maintenance_lead must be more than zero, in hours, minutes and seconds, such as 1h or 1h30m."
  }
}

variable "rebalance" {
  description = "Action on a spot rebalance recommendation: `ignore`, `cordon` or `drain`"
  type        = string
  default     = "ignore"
  nullable    = false

  validation {
    condition     = contains(["ignore", "cordon", "drain"], var.rebalance)
    error_message = "rebalance must be ignore, cordon or drain."
  }
}

variable "ami_soak_time" {
  description = "Minimum age of a new AMI before a class follows it, as a Go duration"
  type        = string
  default     = "0s"
  nullable    = false

  validation {
    condition     = can(regex("^([0-9]+([.][0-9]+)?[hms])+$", var.ami_soak_time))
    error_message = "ami_soak_time must be in hours, minutes and seconds, such as 72h or 1h30m."
  }
}

variable "fence_after" {
  description = "Time without a heartbeat before the fencer terminates an instance whose status checks pass"
  type        = string
  default     = "10m"
  nullable    = false

  validation {
    condition     = can(regex("^(([2-9]|[1-9][0-9]+)m|[1-9][0-9]*h([0-9]+m)?)$", var.fence_after))
    error_message = "fence_after must be in whole minutes or hours and at least 2m, such as 10m or 1h30m."
  }
}

variable "heal_nodeclasses" {
  description = "Make Karpenter re-evaluate an EC2NodeClass whose Ready=False is stale"
  type        = bool
  default     = true
  nullable    = false
}

variable "release_terminating_classes" {
  description = "Remove the finalizer of a Terminating EC2NodeClass once no NodeClaim refers to it"
  type        = bool
  default     = false
  nullable    = false
}

variable "lift_stuck_taints" {
  description = "Remove a stale CSI startup taint from a Node"
  type        = bool
  default     = false
  nullable    = false
}

################################################################################
# Access
################################################################################

variable "ssm_parameter_prefix" {
  description = "Path of your own AMI parameters, which nodeclass may read and is triggered by. AWS's public ones are always readable"
  type        = string
  default     = "/nodemedic/ami/"
  nullable    = false

  validation {
    condition     = can(regex("^/([0-9A-Za-z._-]+/)+$", var.ssm_parameter_prefix))
    error_message = "ssm_parameter_prefix must start and end with a slash and have no wildcard, such as /platform/ami/."
  }
}

variable "create_access_entries" {
  description = "Map each role to its Kubernetes group. Turn off if the cluster has only the aws-auth ConfigMap"
  type        = bool
  default     = true
  nullable    = false
}

variable "subnet_ids" {
  description = "Private subnets to run in, for a private or address-restricted cluster endpoint"
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for id in var.subnet_ids : can(regex("^subnet-[0-9a-f]+$", id))])
    error_message = "Each of subnet_ids must look like subnet-0123abcd."
  }
}

variable "security_group_ids" {
  description = "Security groups of the functions, with `subnet_ids`"
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for id in var.security_group_ids : can(regex("^sg-[0-9a-f]+$", id))])
    error_message = "Each of security_group_ids must look like sg-0123abcd."
  }

  validation {
    condition     = (length(var.security_group_ids) == 0) == (length(var.subnet_ids) == 0)
    error_message = "Give both subnet_ids and security_group_ids, or neither."
  }
}

variable "permissions_boundary_arn" {
  description = "Permissions boundary of the roles"
  type        = string
  default     = null

  validation {
    condition     = var.permissions_boundary_arn == null || can(regex("^arn:[a-z-]+:iam::[0-9a-z]+:policy/.+$", var.permissions_boundary_arn))
    error_message = "permissions_boundary_arn must be an IAM policy's ARN."
  }
}

variable "kms_key_arn" {
  description = "Your own key for the queues, logs, archive and function settings, in place of AWS's keys"
  type        = string
  default     = null

  validation {
    condition     = var.kms_key_arn == null || can(regex("^arn:[a-z-]+:kms:[0-9a-z-]+:[0-9]{12}:key/.+$", var.kms_key_arn))
    error_message = "kms_key_arn must be a key's ARN, not its id or an alias."
  }
}

################################################################################
# Notifications
################################################################################

variable "sns_topic_arn" {
  description = "Existing standard topic that the alarms notify"
  type        = string
  default     = null

  validation {
    condition     = var.sns_topic_arn == null || can(regex("^arn:[a-z-]+:sns:[0-9a-z-]+:[0-9]{12}:[0-9A-Za-z_-]+$", var.sns_topic_arn))
    error_message = "sns_topic_arn must be the ARN of a standard (not FIFO) topic."
  }
}

variable "notify_outcomes" {
  description = "Also send the topic a message for each change that a function makes"
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = !var.notify_outcomes || var.sns_topic_arn != null
    error_message = "notify_outcomes needs sns_topic_arn."
  }
}

variable "chat_topic_arn" {
  description = "Existing standard topic that gets changes and findings in the form that Amazon Q Developer shows in Slack and Teams"
  type        = string
  default     = null

  validation {
    condition     = var.chat_topic_arn == null || can(regex("^arn:[a-z-]+:sns:[0-9a-z-]+:[0-9]{12}:[0-9A-Za-z_-]+$", var.chat_topic_arn))
    error_message = "chat_topic_arn must be the ARN of a standard (not FIFO) topic."
  }
}

################################################################################
# Sizes
################################################################################

variable "memory_size" {
  description = "Memory of each function, in MB"
  type        = number
  default     = 1024
  nullable    = false

  validation {
    condition     = var.memory_size >= 128 && var.memory_size <= 10240 && var.memory_size % 1 == 0
    error_message = "memory_size must be a whole number from 128 to 10240."
  }
}

variable "reaper_concurrency" {
  description = "Maximum concurrent reaper invocations for the queue. It bounds their share of the account's EC2 rate limit"
  type        = number
  default     = 4
  nullable    = false

  validation {
    condition     = var.reaper_concurrency >= 2 && var.reaper_concurrency <= 1000 && var.reaper_concurrency % 1 == 0
    error_message = "reaper_concurrency must be a whole number from 2 to 1000."
  }
}

variable "log_retention_days" {
  description = "Days to keep logs"
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition     = contains([1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653], var.log_retention_days)
    error_message = "log_retention_days must be a period that CloudWatch Logs offers, such as 7, 14, 30, 90 or 365."
  }
}

variable "archive_retention_days" {
  description = "Days to keep AWS's events for replay"
  type        = number
  default     = 14
  nullable    = false

  validation {
    condition     = var.archive_retention_days >= 1 && var.archive_retention_days % 1 == 0
    error_message = "archive_retention_days must be a whole number, 1 or more."
  }
}

################################################################################
# Only in the module
################################################################################

variable "create_lifecycle_hooks" {
  description = "Put a termination hook, named by the first of `lifecycle_hooks`, on each of `auto_scaling_groups`"
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = !var.create_lifecycle_hooks || length(var.auto_scaling_groups) > 0
    error_message = "create_lifecycle_hooks needs auto_scaling_groups."
  }
}

variable "package_version" {
  description = "Release to deploy, such as `0.2.0`. Without it, the zips are the unversioned ones from `make package`"
  type        = string
  default     = null

  validation {
    condition     = var.package_version == null || can(regex("^v?[0-9]+\\.[0-9]+\\.[0-9]+(-[0-9A-Za-z.-]+)?$", var.package_version))
    error_message = "package_version must be the version in the names of the release's files, such as 0.2.0."
  }
}

variable "package_dir" {
  description = "Directory with the zips. By default, `dist` (with package_version, `dist/release`) in the checkout that contains this module"
  type        = string
  default     = null
}

variable "package_s3" {
  description = "Bucket in the same region that stores the zips, each under the prefix and its file name"
  type        = object({ bucket = string, prefix = optional(string, "") })
  default     = null

  validation {
    condition     = var.package_s3 == null || var.package_dir == null
    error_message = "Give package_dir or package_s3, not both."
  }
}

variable "tags" {
  description = "Tags for every resource that takes them"
  type        = map(string)
  default     = {}
  nullable    = false
}
