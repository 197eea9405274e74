locals {
  max_retention_seconds = 1209600 # 14 days, the maximum for SQS

  only_tls    = { Sid = "OnlyTLS", Effect = "Deny", Principal = "*", Action = ["sqs:*"], Condition = { Bool = { "aws:SecureTransport" = "false" } } }
  allow_rules = { Sid = "OurRules", Effect = "Allow", Principal = { Service = "events.amazonaws.com" }, Action = ["sqs:SendMessage"] }

  # Without this, any principal in the account with sqs:SendMessage could send. Service principals do not match it.
  deny_account_principals = { Sid = "NobodyElse", Effect = "Deny", Principal = "*", Action = ["sqs:SendMessage"] }
  this_account            = { "aws:PrincipalAccount" = local.account }
}

################################################################################
# Terminated instances
################################################################################

resource "aws_sqs_queue" "terminations" {
  count = var.reaper_mode == "disabled" ? 0 : 1

  name                       = "${local.name}-terminations"
  message_retention_seconds  = local.max_retention_seconds
  visibility_timeout_seconds = 6 * local.all_functions.reaper.timeout
  redrive_policy             = jsonencode({ deadLetterTargetArn = aws_sqs_queue.dead_letters.arn, maxReceiveCount = 5 })
  sqs_managed_sse_enabled    = var.kms_key_arn == null ? true : null
  kms_master_key_id          = var.kms_key_arn
  tags                       = var.tags
}

resource "aws_sqs_queue_policy" "terminations" {
  count = length(aws_sqs_queue.terminations)

  queue_url = aws_sqs_queue.terminations[0].url

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for statement in [
      merge(local.allow_rules, { Condition = { ArnEquals = { "aws:SourceArn" = [aws_cloudwatch_event_rule.this["reaper-terminations"].arn] } } }),
      merge(local.deny_account_principals, { Condition = { StringEquals = local.this_account } }),
      local.only_tls,
    ] : merge(statement, { Resource = [aws_sqs_queue.terminations[0].arn] })]
  })
}

resource "aws_lambda_event_source_mapping" "terminations" {
  count = length(aws_sqs_queue.terminations)

  event_source_arn        = aws_sqs_queue.terminations[0].arn
  function_name           = aws_lambda_function.this["reaper"].function_name
  function_response_types = ["ReportBatchItemFailures"]
  tags                    = var.tags

  # A non-zero batching window can delay an event on an idle queue by 20 seconds.
  batch_size                         = 10
  maximum_batching_window_in_seconds = 0

  scaling_config {
    maximum_concurrency = var.reaper_concurrency
  }
}

################################################################################
# Dead letters, from every rule, the queue above and every function
################################################################################

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${local.name}-dead-letters"
  message_retention_seconds = local.max_retention_seconds
  sqs_managed_sse_enabled   = var.kms_key_arn == null ? true : null
  kms_master_key_id         = var.kms_key_arn
  tags                      = var.tags
}

resource "aws_sqs_queue_policy" "dead_letters" {
  queue_url = aws_sqs_queue.dead_letters.url

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for statement in [
      merge(local.allow_rules, { Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.this : rule.arn] } } }),
      merge(local.deny_account_principals, { Condition = {
        StringEquals = local.this_account
        ArnNotEquals = { "aws:PrincipalArn" = [for role in aws_iam_role.this : role.arn] }
      } }),
      local.only_tls,
    ] : merge(statement, { Resource = [aws_sqs_queue.dead_letters.arn] })]
  })
}
