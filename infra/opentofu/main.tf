data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region
  account   = data.aws_caller_identity.current.account_id

  # At most 43 characters: the limit is 48 for an archive's name and 64 for a rule's. The hash disambiguates truncated names,
  # and includes the region because IAM roles are global.
  name = "nodemedic-${substr(var.cluster_name, 0, 24)}-${substr(sha256("${local.region}/${var.cluster_name}"), 0, 8)}"

  reaper_settings = { EXTRA_FINALIZERS = join(",", var.extra_finalizers) }
  nodeclass_settings = {
    AMI_SOAK_TIME               = var.ami_soak_time
    HEAL_NODECLASSES            = tostring(var.heal_nodeclasses)
    RELEASE_TERMINATING_CLASSES = tostring(var.release_terminating_classes)
    LIFT_STUCK_TAINTS           = tostring(var.lift_stuck_taints)
  }

  all_functions = {
    reaper = {
      description = "Removes the Nodes, NodeClaims and pods of terminated instances"
      mode        = var.reaper_mode
      timeout     = 60
      # With Lambda's two retries, a sweep is dead-lettered only after failing for three minutes.
      retries       = 2
      max_event_age = 600
      settings      = local.reaper_settings
    }
    drainer = {
      description = "Moves the pods off a node before its instance is interrupted"
      mode        = var.drainer_mode
      timeout     = 180
      # A warning expires after two minutes, and the schedule discovers hooks and maintenance without an event.
      retries       = 1
      max_event_age = 120
      settings = {
        LAST_CALL           = tostring(var.last_call)
        SURGE               = tostring(var.surge)
        SURGE_TIMEOUT       = var.surge_timeout
        SURGE_OVERLAP       = var.surge_overlap
        DRAIN_TIMEOUT       = var.drain_timeout == null ? "" : var.drain_timeout
        LOAD_BALANCER_HOLD  = var.load_balancer_hold
        AUTO_SCALING_GROUPS = join(",", var.auto_scaling_groups)
        LIFECYCLE_HOOKS     = join(",", var.lifecycle_hooks)
        MAINTENANCE         = var.maintenance
        MAINTENANCE_LEAD    = var.maintenance_lead
        REBALANCE           = var.rebalance
      }
    }
    nodeclass = {
      description   = "Updates and heals EC2NodeClasses"
      mode          = var.nodeclass_mode
      timeout       = 300
      retries       = 2
      max_event_age = 1800
      settings      = local.nodeclass_settings
    }
    doctor = {
      description   = "Diagnoses the cluster and publishes an event for each finding"
      mode          = var.doctor_mode
      timeout       = 60
      retries       = 2
      max_event_age = 600
      # The doctor needs the other functions' settings to predict which problems they will repair.
      settings = merge(local.reaper_settings, local.nodeclass_settings)
    }
    fencer = {
      description   = "Terminates hung instances"
      mode          = var.fencer_mode
      timeout       = 120
      retries       = 2
      max_event_age = 600
      settings      = { FENCE_AFTER = var.fence_after }
    }
  }
  functions = { for name, function in local.all_functions : name => function if function.mode != "disabled" }

  # `make package` writes dist/reaper.zip, and `make release` writes dist/release/nodemedic_0.2.0_reaper.zip.
  from_s3    = var.package_s3 != null
  zip_prefix = var.package_version == null ? "" : "nodemedic_${trimprefix(var.package_version, "v")}_"
  zip_dir    = coalesce(var.package_dir, "${path.module}/../../${var.package_version == null ? "dist" : "dist/release"}")
  zips       = { for name, _ in local.functions : name => "${local.zip_dir}/${local.zip_prefix}${name}.zip" }
}

################################################################################
# Functions
################################################################################

# Read for its ETag, so that a new zip under the same key is deployed.
data "aws_s3_object" "package" {
  for_each = { for name, function in local.functions : name => function if local.from_s3 }

  bucket = var.package_s3.bucket
  key    = "${var.package_s3.prefix}${local.zip_prefix}${each.key}.zip"
}

resource "aws_cloudwatch_log_group" "this" {
  for_each = local.functions

  name              = "/nodemedic/${var.cluster_name}/${each.key}"
  retention_in_days = var.log_retention_days
  kms_key_id        = var.kms_key_arn
  tags              = var.tags
}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  function_name = "${local.name}-${each.key}"
  description   = each.value.description
  role          = aws_iam_role.this[each.key].arn
  runtime       = "provided.al2023"
  architectures = ["arm64"]
  handler       = "bootstrap"
  memory_size   = var.memory_size
  timeout       = each.value.timeout
  kms_key_arn   = var.kms_key_arn
  tags          = var.tags

  filename         = local.from_s3 ? null : local.zips[each.key]
  s3_bucket        = local.from_s3 ? data.aws_s3_object.package[each.key].bucket : null
  s3_key           = local.from_s3 ? data.aws_s3_object.package[each.key].key : null
  source_code_hash = local.from_s3 ? data.aws_s3_object.package[each.key].etag : filebase64sha256(local.zips[each.key])

  environment {
    variables = merge(each.value.settings, {
      CLUSTER_NAME   = var.cluster_name
      DRY_RUN        = tostring(var.dry_run || each.value.mode == "dry-run")
      EVENT_BUS_NAME = var.event_bus_name
      CHAT_TOPIC_ARN = var.chat_topic_arn == null ? "" : var.chat_topic_arn
    })
  }

  logging_config {
    log_format = "JSON"
    log_group  = aws_cloudwatch_log_group.this[each.key].name
  }

  dynamic "vpc_config" {
    for_each = length(var.subnet_ids) > 0 ? [1] : []

    content {
      subnet_ids         = var.subnet_ids
      security_group_ids = var.security_group_ids
    }
  }

  lifecycle {
    precondition {
      condition     = local.from_s3 || fileexists(local.zips[each.key])
      error_message = "${local.zips[each.key]} does not exist. Run `make package`, or with package_version `make release`; if the module comes from git, also set package_dir or package_s3."
    }
  }

  # Resources that invoke the function can then rely on its permissions.
  depends_on = [aws_iam_role_policy.this, aws_eks_access_entry.this]
}

resource "aws_lambda_function_event_invoke_config" "this" {
  for_each = local.functions

  function_name                = aws_lambda_function.this[each.key].function_name
  maximum_retry_attempts       = each.value.retries
  maximum_event_age_in_seconds = each.value.max_event_age

  destination_config {
    on_failure {
      destination = aws_sqs_queue.dead_letters.arn
    }
  }
}

################################################################################
# How the nodemedic command finds this deployment
################################################################################

resource "aws_ssm_parameter" "deployment" {
  name        = "/nodemedic/${var.cluster_name}/deployment"
  description = "How the nodemedic command finds this deployment"
  type        = "String"
  tags        = var.tags

  insecure_value = jsonencode({
    version            = 1
    functions          = { for name, _ in local.all_functions : name => try(aws_lambda_function.this[name].arn, "") }
    deadLetterQueueUrl = aws_sqs_queue.dead_letters.url
    archiveArn         = aws_cloudwatch_event_archive.this.arn
    eventBusArn        = local.default_bus_arn
    ruleArns           = [for name, rule in local.rules : aws_cloudwatch_event_rule.this[name].arn if try(rule.archived, false)]
  })
}
