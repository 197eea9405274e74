# Run `make package` first.

mock_provider "aws" {
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_region" { defaults = { region = "us-west-2" } }
  mock_data "aws_caller_identity" { defaults = { account_id = "111122223333" } }
  mock_resource "aws_iam_role" { defaults = { arn = "arn:aws:iam::111122223333:role/mock" } }
  mock_resource "aws_sqs_queue" { defaults = { arn = "arn:aws:sqs:us-west-2:111122223333:mock" } }
  mock_resource "aws_lambda_function" { defaults = { arn = "arn:aws:lambda:us-west-2:111122223333:function:mock" } }
  mock_resource "aws_cloudwatch_event_rule" { defaults = { arn = "arn:aws:events:us-west-2:111122223333:rule/mock" } }
}

variables {
  cluster_name = "demo"
}

################################################################################
# Bad inputs
################################################################################

run "each_bad_value_is_refused_by_name" {
  command = plan

  variables {
    cluster_name             = "arn:aws:eks:us-west-2:111122223333:cluster/demo"
    drainer_mode             = "off"
    nodeclass_mode           = "dryrun"
    event_bus_name           = "arn:aws:events:us-west-2:111122223333:event-bus/platform"
    extra_finalizers         = ["example.com/a,example.com/b"]
    ami_soak_time            = "3d"
    surge_timeout            = "0s"
    surge_overlap            = "-30s"
    drain_timeout            = "0s"
    load_balancer_hold       = "300"
    auto_scaling_groups      = ["workers-*"]
    lifecycle_hooks          = []
    maintenance              = "reboot"
    maintenance_lead         = "1d"
    rebalance                = "true"
    ssm_parameter_prefix     = "/"
    subnet_ids               = ["vpc-0123abcd"]
    permissions_boundary_arn = "boundary"
    kms_key_arn              = "alias/aws/sqs"
    sns_topic_arn            = "arn:aws:sns:us-west-2:111122223333:on-call.fifo"
    memory_size              = 64
    reaper_concurrency       = 1
    log_retention_days       = 10
    archive_retention_days   = 0
    package_version          = "latest"
  }

  expect_failures = [
    var.cluster_name,
    var.drainer_mode,
    var.nodeclass_mode,
    var.event_bus_name,
    var.extra_finalizers,
    var.ami_soak_time,
    var.surge_timeout,
    var.surge_overlap,
    var.drain_timeout,
    var.load_balancer_hold,
    var.auto_scaling_groups,
    var.lifecycle_hooks,
    var.maintenance,
    var.maintenance_lead,
    var.rebalance,
    var.ssm_parameter_prefix,
    var.subnet_ids,
    var.permissions_boundary_arn,
    var.kms_key_arn,
    var.sns_topic_arn,
    var.memory_size,
    var.reaper_concurrency,
    var.log_retention_days,
    var.archive_retention_days,
    var.package_version,
  ]
}

run "conflicting_values_are_refused" {
  command = plan

  variables {
    reaper_mode     = "disabled"
    drainer_mode    = "disabled"
    nodeclass_mode  = "disabled"
    subnet_ids      = ["subnet-0123abcd"]
    notify_outcomes = true
    package_dir     = "dist"
    package_s3      = { bucket = "packages" }
  }

  expect_failures = [var.reaper_mode, var.security_group_ids, var.notify_outcomes, var.package_s3]
}

run "a_version_chooses_the_zips_with_or_without_its_v" {
  command = plan

  variables {
    package_s3      = { bucket = "releases", prefix = "nodemedic/" }
    package_version = "v0.2.0"
  }

  assert {
    condition     = aws_lambda_function.this["reaper"].s3_key == "nodemedic/nodemedic_0.2.0_reaper.zip"
    error_message = "The key is not that of the release's zip."
  }
}

run "missing_zips_stop_the_plan" {
  command = plan

  variables {
    package_dir = "nowhere"
  }

  expect_failures = [aws_lambda_function.this]
}

################################################################################
# Names and options
################################################################################

run "each_group_gets_a_hook" {
  command = plan

  variables {
    auto_scaling_groups    = ["a", "b"]
    create_lifecycle_hooks = true
  }

  assert {
    condition = [for hook in aws_autoscaling_lifecycle_hook.this : "${hook.autoscaling_group_name} ${hook.name} ${hook.default_result}"] == [
      "a nodemedic CONTINUE", "b nodemedic CONTINUE",
    ]
    error_message = "The groups do not each have the hook."
  }
}

run "a_dry_run_delays_no_scale_in" {
  command = plan

  variables {
    auto_scaling_groups    = ["a"]
    create_lifecycle_hooks = true
    drainer_mode           = "dry-run"
  }

  assert {
    condition     = length(aws_autoscaling_lifecycle_hook.this) == 0
    error_message = "There is a hook that no function would complete."
  }
}

run "longest_name" {
  command = plan

  variables {
    cluster_name = format("%0100d", 1)
  }

  assert {
    condition     = alltrue([for rule in aws_cloudwatch_event_rule.this : length(rule.name) <= 64]) && length(aws_cloudwatch_event_archive.this.name) <= 48
    error_message = "A name is too long for AWS."
  }

  assert {
    condition     = aws_iam_role.this["reaper"].name == "nodemedic-000000000000000000000000-cb3fa137-reaper"
    error_message = "Names have changed, so an upgrade would replace the queues and the archive."
  }
}

run "a_name_that_differs_only_at_the_end_does_not_collide" {
  command = plan

  variables {
    cluster_name = format("%0100d", 2)
    tags         = { team = "platform" }
    drainer_mode = "disabled"
  }

  assert {
    condition     = aws_iam_role.this["reaper"].name == "nodemedic-000000000000000000000000-d205979a-reaper"
    error_message = "The hash does not cover the whole name."
  }

  assert {
    condition     = keys(aws_lambda_function.this) == ["doctor", "nodeclass", "reaper"] && !contains(keys(aws_cloudwatch_event_rule.this), "drainer-warnings")
    error_message = "A resource of the disabled drainer exists."
  }

  assert {
    condition = alltrue([for resource in concat(
      values(aws_lambda_function.this), values(aws_iam_role.this), values(aws_eks_access_entry.this),
      values(aws_cloudwatch_log_group.this), values(aws_cloudwatch_event_rule.this), values(aws_cloudwatch_metric_alarm.errors),
      values(aws_cloudwatch_metric_alarm.sweep_stopped), values(aws_cloudwatch_metric_alarm.findings),
      aws_sqs_queue.terminations, aws_lambda_event_source_mapping.terminations,
      [aws_sqs_queue.dead_letters, aws_cloudwatch_metric_alarm.dead_letters, aws_ssm_parameter.deployment],
    ) : resource.tags.team == "platform"])
    error_message = "A resource lacks the tags."
  }
}

run "the_same_name_in_another_region_does_not_collide" {
  command = plan

  variables {
    cluster_name = format("%0100d", 1)
  }

  override_data {
    target = data.aws_region.current
    values = { region = "eu-west-1" }
  }

  assert {
    condition     = aws_iam_role.this["reaper"].name == "nodemedic-000000000000000000000000-458011aa-reaper"
    error_message = "Roles are global, so the hash must cover the region."
  }
}

################################################################################
# Callers
################################################################################

run "inputs_that_are_not_known_yet_can_be_planned" {
  command = plan

  module {
    source = "./tests/new-cluster"
  }

  assert {
    condition     = keys(module.nodemedic.function_arns) == ["doctor", "drainer", "nodeclass", "reaper"]
    error_message = "A function is missing."
  }
}

run "private_cluster_example" {
  command = plan

  module {
    source = "./examples/private-cluster"
  }

  variables {
    subnet_ids = ["subnet-0123abcd"]
  }

  override_data {
    target = data.aws_eks_cluster.this
    values = {
      vpc_config = [{
        vpc_id                    = "vpc-0123abcd"
        cluster_security_group_id = "sg-0123abcd"
        endpoint_private_access   = true
        endpoint_public_access    = false
        public_access_cidrs       = []
        security_group_ids        = []
        subnet_ids                = []
      }]
    }
  }

  override_data {
    target = data.aws_vpc.this
    values = {
      cidr_block_associations = [
        { association_id = "nodes", cidr_block = "10.0.0.0/16", state = "associated" },
        { association_id = "pods", cidr_block = "100.64.0.0/16", state = "associated" },
      ]
    }
  }

  override_resource {
    target = aws_security_group.functions
    values = { id = "sg-4567abcd" }
  }

  assert {
    condition     = keys(aws_vpc_security_group_ingress_rule.endpoints) == ["10.0.0.0/16", "100.64.0.0/16"]
    error_message = "The endpoints would cut part of the VPC off from AWS."
  }
}
