locals {
  default_bus_arn = "arn:${local.partition}:events:${local.region}:${local.account}:event-bus/default"

  # A key may have up to 20 characters. `receiver` is a function or one of the topics.
  all_rules = {
    reaper-terminations = {
      description = "Terminated and stopped instances, queued for the reaper"
      receiver    = "reaper"
      queued      = true
      archived    = true
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Instance State-change Notification"]
        detail      = { state = ["terminated", "stopped"] }
      }
    }
    reaper-sweep = {
      description = "Finds terminated instances whose event was missed"
      receiver    = "reaper"
      schedule    = "rate(1 minute)"
    }
    drainer-warnings = {
      description   = "Two-minute interruption warnings"
      receiver      = "drainer"
      archived      = true
      max_event_age = 120
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Spot Instance Interruption Warning", "EC2 Capacity Reservation Instance Interruption Warning"]
      }
    }
    drainer-blocks = {
      description = "A capacity block is about to end"
      receiver    = "drainer"
      archived    = true
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["Capacity Block Expiration Warning", "Capacity Block Reservation Expiration Warning"]
      }
    }
    drainer-health = {
      description = "EC2 has scheduled maintenance"
      receiver    = "drainer"
      archived    = true
      pattern = {
        source      = ["aws.health"]
        detail-type = ["AWS Health Event"]
        detail      = { service = ["EC2"], eventTypeCategory = ["scheduledChange"] }
      }
    }
    drainer-hooks = {
      description = "An instance is waiting in a termination lifecycle hook"
      receiver    = "drainer"
      enabled     = length(var.auto_scaling_groups) > 0
      archived    = true
      pattern = {
        source      = ["aws.autoscaling"]
        detail-type = ["EC2 Instance-terminate Lifecycle Action"]
        detail      = { LifecycleHookName = var.lifecycle_hooks }
      }
    }
    drainer-rebalance = {
      description = "A spot instance is at elevated risk of interruption"
      receiver    = "drainer"
      enabled     = var.rebalance != "ignore"
      archived    = true
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Instance Rebalance Recommendation"]
      }
    }
    drainer-shutdowns = {
      description = "An instance is stopping or shutting down"
      receiver    = "drainer"
      archived    = true
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Instance State-change Notification"]
        detail      = { state = ["stopping", "shutting-down"] }
      }
    }
    drainer-sweep = {
      description = "Continues the stored drains, and finds notices whose event was missed"
      receiver    = "drainer"
      schedule    = "rate(1 minute)"
    }
    nodeclass-sweep = {
      description = "Checks every EC2NodeClass and NodePool"
      receiver    = "nodeclass"
      schedule    = "rate(5 minutes)"
    }
    nodeclass-parameters = {
      description = "A parameter that a class may follow has changed"
      receiver    = "nodeclass"
      archived    = true
      pattern = {
        source      = ["aws.ssm"]
        detail-type = ["Parameter Store Change"]
        detail      = { name = [{ prefix = var.ssm_parameter_prefix }], operation = ["Create", "Update", "LabelParameterVersion"] }
      }
    }
    nodeclass-images = {
      description = "An AMI was created, deregistered or disabled"
      receiver    = "nodeclass"
      archived    = true
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 AMI State Change"]
        detail      = { State = ["available", "deregistered", "disabled"] }
      }
    }
    nodeclass-reaped = {
      description = "The reaper deleted a NodeClaim that blocked a Terminating class"
      receiver    = "nodeclass"
      bus         = var.event_bus_name
      pattern = {
        source      = ["nodemedic"]
        detail-type = ["Node Reaped"]
        detail      = { cluster = [var.cluster_name], nodeClass = { terminating = [true] } }
      }
    }
    doctor-sweep = {
      description = "Diagnoses the cluster"
      receiver    = "doctor"
      schedule    = "rate(2 minutes)"
    }
    fencer-sweep = {
      description = "Detects hung instances"
      receiver    = "fencer"
      schedule    = "rate(1 minute)"
    }
    outcomes = {
      description = "Forwards each outcome event to the topic"
      receiver    = "topic"
      bus         = var.event_bus_name
      pattern = {
        source = ["nodemedic"]
        detail = { cluster = [var.cluster_name] }
      }
    }
    chat = {
      description = "Forwards each chat notice to its topic"
      receiver    = "chat"
      bus         = var.event_bus_name
      pattern = {
        source      = ["nodemedic"]
        detail-type = ["Chat Notice"]
        detail      = { forCluster = [var.cluster_name] }
      }
    }
  }

  receivers      = concat(keys(local.functions), var.notify_outcomes ? ["topic"] : [], var.chat_topic_arn == null ? [] : ["chat"])
  rules          = { for name, rule in local.all_rules : name => rule if contains(local.receivers, rule.receiver) && try(rule.enabled, true) }
  invoking_rules = { for name, rule in local.rules : name => rule if contains(keys(local.functions), rule.receiver) && !try(rule.queued, false) }
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each = local.rules

  name                = "${local.name}-${each.key}"
  description         = each.value.description
  event_bus_name      = try(each.value.bus, "default")
  event_pattern       = try(jsonencode(each.value.pattern), null)
  schedule_expression = try(each.value.schedule, null)
  tags                = var.tags
}

resource "aws_lambda_permission" "this" {
  for_each = local.invoking_rules

  statement_id  = each.key
  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.this[each.value.receiver].function_name
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.this[each.key].arn
}

resource "aws_cloudwatch_event_target" "this" {
  for_each = local.rules

  target_id      = each.value.receiver
  rule           = aws_cloudwatch_event_rule.this[each.key].name
  event_bus_name = aws_cloudwatch_event_rule.this[each.key].event_bus_name

  arn = (
    each.value.receiver == "topic" ? var.sns_topic_arn :
    each.value.receiver == "chat" ? var.chat_topic_arn :
    try(each.value.queued, false) ? aws_sqs_queue.terminations[0].arn :
    aws_lambda_function.this[each.value.receiver].arn
  )

  # The function builds the whole message, because an input transformer would not escape text from the cluster.
  input_path = each.value.receiver == "chat" ? "$.detail.notification" : null

  dead_letter_config {
    arn = aws_sqs_queue.dead_letters.arn
  }

  dynamic "retry_policy" {
    for_each = try([each.value.max_event_age], [])

    content {
      maximum_event_age_in_seconds = retry_policy.value
      maximum_retry_attempts       = 185
    }
  }

  dynamic "input_transformer" {
    for_each = each.value.receiver == "topic" ? [1] : []

    # The event's message is omitted: EventBridge substitutes values unescaped, so one quote would drop the notification.
    content {
      input_template = "\"<what> in cluster <cluster>: <kind> <name>, at <time>. Reason: <reason>.\""
      input_paths = {
        what    = "$.detail-type"
        time    = "$.time"
        cluster = "$.detail.cluster"
        kind    = "$.detail.object.kind"
        name    = "$.detail.object.name"
        reason  = "$.detail.reason"
      }
    }
  }

  # No event flows until it can be delivered or dead-lettered.
  depends_on = [
    aws_lambda_permission.this,
    aws_lambda_function_event_invoke_config.this,
    aws_sqs_queue_policy.terminations,
    aws_sqs_queue_policy.dead_letters,
  ]
}

resource "aws_cloudwatch_event_archive" "this" {
  name               = local.name
  description        = "AWS's events for nodemedic, kept for replay"
  event_source_arn   = local.default_bus_arn
  retention_days     = var.archive_retention_days
  kms_key_identifier = var.kms_key_arn

  # Includes the patterns of disabled functions, which may be enabled later.
  event_pattern = jsonencode({ "$or" = [for rule in local.all_rules : rule.pattern if try(rule.archived, false)] })
}
