locals {
  alarm_prefix  = "nodemedic-${var.cluster_name}"
  alarm_actions = compact([var.sns_topic_arn])

  # Five-minute periods without a finished sweep before the alarm fires.
  sweep_alarm_periods = { for name, periods in { reaper = 2, drainer = 2, nodeclass = 4, doctor = 2, fencer = 2 } : name => periods if contains(keys(local.functions), name) }
}

resource "aws_cloudwatch_metric_alarm" "dead_letters" {
  alarm_name        = "${local.alarm_prefix}-dead-letters"
  alarm_description = "An event could not be handled. Run: nodemedic replay --dlq --cluster ${var.cluster_name}"
  alarm_actions     = local.alarm_actions
  ok_actions        = local.alarm_actions
  tags              = var.tags

  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = aws_sqs_queue.dead_letters.name }
  statistic           = "Maximum"
  period              = 300
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  evaluation_periods  = 1
  datapoints_to_alarm = 1
  treat_missing_data  = "notBreaching"
}

resource "aws_cloudwatch_metric_alarm" "errors" {
  for_each = local.functions

  alarm_name        = "${local.alarm_prefix}-${each.key}-errors"
  alarm_description = "The ${each.key} function is failing. Run: nodemedic check --remote --cluster ${var.cluster_name}"
  alarm_actions     = local.alarm_actions
  ok_actions        = local.alarm_actions
  tags              = var.tags

  # The next sweep recovers from a transient error, but a failed drain cannot be retried later.
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  evaluation_periods  = each.key == "drainer" ? 1 : 3
  datapoints_to_alarm = each.key == "drainer" ? 1 : 3
  treat_missing_data  = "notBreaching"

  # The Errors metric omits failed SQS batch items, and the Failures metric omits crashes and timeouts.
  metric_query {
    id          = "total"
    expression  = "SUM(METRICS())"
    return_data = true
  }

  metric_query {
    id          = "errors"
    return_data = false

    metric {
      namespace   = "AWS/Lambda"
      metric_name = "Errors"
      dimensions  = { FunctionName = aws_lambda_function.this[each.key].function_name }
      stat        = "Sum"
      period      = 300
    }
  }

  metric_query {
    id          = "failures"
    return_data = false

    metric {
      namespace   = "nodemedic"
      metric_name = "Failures"
      dimensions  = { Cluster = var.cluster_name, Function = each.key }
      stat        = "Sum"
      period      = 300
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "sweep_stopped" {
  for_each = local.sweep_alarm_periods

  alarm_name        = "${local.alarm_prefix}-${each.key}-sweep-stopped"
  alarm_description = "The ${each.key} function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${var.cluster_name}"
  alarm_actions     = local.alarm_actions
  ok_actions        = local.alarm_actions
  tags              = var.tags

  namespace           = "nodemedic"
  metric_name         = "Sweeps"
  dimensions          = { Cluster = var.cluster_name, Function = each.key }
  statistic           = "Sum"
  period              = 300
  comparison_operator = "LessThanThreshold"
  threshold           = 1
  evaluation_periods  = each.value
  datapoints_to_alarm = each.value
  treat_missing_data  = "breaching"
}

resource "aws_cloudwatch_metric_alarm" "findings" {
  # The doctor function publishes an event for each finding instead, including each hung instance that the fencer skips. The
  # drainer's maintenance finding can stay open for two weeks.
  for_each = { for name, periods in local.sweep_alarm_periods : name => periods if contains(["reaper", "nodeclass"], name) }

  alarm_name        = "${local.alarm_prefix}-${each.key}-findings"
  alarm_description = "For 30 minutes the ${each.key} function has reported a finding that it cannot repair. Run: nodemedic doctor --cluster ${var.cluster_name}"
  alarm_actions     = local.alarm_actions
  ok_actions        = local.alarm_actions
  tags              = var.tags

  namespace           = "nodemedic"
  metric_name         = "Findings"
  dimensions          = { Cluster = var.cluster_name, Function = each.key }
  statistic           = "Minimum"
  period              = 300
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  evaluation_periods  = 6
  datapoints_to_alarm = 6
  treat_missing_data  = "notBreaching"
}

resource "aws_cloudwatch_metric_alarm" "terminated" {
  for_each = { for name, function in local.functions : name => function if name == "fencer" }

  alarm_name        = "${local.alarm_prefix}-fencer-terminated"
  alarm_description = "The fencer has terminated a hung instance. Run: nodemedic history --cluster ${var.cluster_name}"
  alarm_actions     = local.alarm_actions
  ok_actions        = local.alarm_actions
  tags              = var.tags

  namespace           = "nodemedic"
  metric_name         = "Changes"
  dimensions          = { Cluster = var.cluster_name, Function = each.key }
  statistic           = "Sum"
  period              = 300
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  evaluation_periods  = 1
  datapoints_to_alarm = 1
  treat_missing_data  = "notBreaching"
}

################################################################################
# Dashboard
################################################################################

locals {
  custom_metrics = { for metric in ["Changes", "Failures", "Findings", "Sweeps"] : metric => [
    for name in ["reaper", "drainer", "nodeclass", "doctor", "fencer"] :
    ["nodemedic", metric, "Cluster", var.cluster_name, "Function", name] if !(name == "doctor" && metric == "Changes")
  ] }
  # A disabled function gets the placeholder name "disabled", which matches no metric.
  lambda_metrics = { for metric in ["Errors", "Duration"] : metric => [
    for name in ["reaper", "drainer", "nodeclass", "doctor", "fencer"] :
    ["AWS/Lambda", metric, "FunctionName", try(aws_lambda_function.this[name].function_name, "disabled"), { label = name }]
  ] }

  graphs = [
    { title = "Changes made", stat = "Sum", metrics = local.custom_metrics.Changes },
    { title = "Open findings", stat = "Maximum", metrics = local.custom_metrics.Findings },
    { title = "Failures", stat = "Sum", metrics = local.custom_metrics.Failures },
    { title = "Sweeps finished", stat = "Sum", metrics = local.custom_metrics.Sweeps },
    { title = "Function errors", stat = "Sum", metrics = local.lambda_metrics.Errors },
    { title = "Longest run", stat = "Maximum", metrics = local.lambda_metrics.Duration },
    {
      title   = "Oldest queued termination"
      stat    = "Maximum"
      metrics = [["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", try(aws_sqs_queue.terminations[0].name, "disabled")]]
    },
    {
      title   = "Dead letters"
      stat    = "Maximum"
      metrics = [["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", aws_sqs_queue.dead_letters.name]]
    },
  ]
}

resource "aws_cloudwatch_dashboard" "this" {
  # Dashboards are global.
  dashboard_name = "nodemedic-${var.cluster_name}-${local.region}"

  dashboard_body = jsonencode({
    widgets = [for graph in local.graphs : { type = "metric", properties = merge(graph, { region = local.region }) }]
  })
}
