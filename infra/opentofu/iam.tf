locals {
  # EC2's Describe calls have no resource-level permissions, so only the region can restrict them.
  this_region = { StringEquals = { "aws:RequestedRegion" = local.region } }

  describe_instances = { Sid = "Instances", Effect = "Allow", Action = ["ec2:DescribeInstances"], Resource = ["*"], Condition = local.this_region }
  describe_cluster = {
    Sid      = "Cluster"
    Effect   = "Allow"
    Action   = ["eks:DescribeCluster"]
    Resource = ["arn:${local.partition}:eks:${local.region}:${local.account}:cluster/${var.cluster_name}"]
  }
  read_images = [
    { Sid = "Images", Effect = "Allow", Action = ["ec2:DescribeImages"], Resource = ["*"], Condition = local.this_region },
    {
      Sid    = "Parameters"
      Effect = "Allow"
      Action = ["ssm:GetParameters"]
      Resource = [
        "arn:${local.partition}:ssm:${local.region}::parameter/aws/service/*",
        "arn:${local.partition}:ssm:${local.region}:${local.account}:parameter${var.ssm_parameter_prefix}*",
      ]
    },
  ]

  terminate = {
    Sid       = "Terminate"
    Effect    = "Allow"
    Action    = ["ec2:TerminateInstances"]
    Resource  = ["arn:${local.partition}:ec2:${local.region}:${local.account}:instance/*"]
    Condition = { StringEquals = { "aws:ResourceTag/kubernetes.io/cluster/${var.cluster_name}" = "owned" } }
  }

  handle_hooks = [
    {
      Sid    = "Groups"
      Effect = "Allow"
      Action = [
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribeAutoScalingInstances",
        "autoscaling:DescribeLifecycleHooks",
        "autoscaling:DescribeWarmPool",
      ]
      Resource  = ["*"]
      Condition = local.this_region
    },
    {
      Sid    = "Hooks"
      Effect = "Allow"
      Action = ["autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"]
      # The wildcards match template.yaml. A role cannot access another account's groups.
      Resource  = [for name in var.auto_scaling_groups : "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/${name}"]
      Condition = local.this_region
    },
  ]

  # Calls that the functions' code makes.
  shared_statements = [
    local.describe_cluster,
    {
      Sid       = "Outcomes"
      Effect    = "Allow"
      Action    = ["events:PutEvents"]
      Resource  = ["arn:${local.partition}:events:${local.region}:${local.account}:event-bus/${var.event_bus_name}"]
      Condition = { "ForAllValues:StringEquals" = { "events:source" = "nodemedic" } }
    },
  ]
  function_statements = {
    reaper = [local.describe_instances]
    drainer = concat(
      [merge(local.describe_instances, { Action = ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:DescribeCapacityReservations"] })],
      [for statement in local.handle_hooks : statement if length(var.auto_scaling_groups) > 0],
    )
    nodeclass = local.read_images
    doctor    = concat([merge(local.describe_instances, { Action = ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus"] })], local.read_images)
    fencer = concat(
      [merge(local.describe_instances, { Action = ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:DescribeInstanceAttribute"] })],
      [for statement in [local.terminate] : statement if var.fencer_mode == "enabled" && !var.dry_run],
    )
  }

  # Calls that the Lambda service makes with the role.
  lambda_dead_letters = { Sid = "LambdaDeadLetters", Effect = "Allow", Action = ["sqs:SendMessage"], Resource = [aws_sqs_queue.dead_letters.arn] }
  lambda_queue = [for queue in aws_sqs_queue.terminations : {
    Sid      = "LambdaQueue"
    Effect   = "Allow"
    Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
    Resource = [queue.arn]
  }]
  lambda_key = [for arn in compact([var.kms_key_arn]) : {
    Sid       = "LambdaQueueKey"
    Effect    = "Allow"
    Action    = ["kms:Decrypt", "kms:GenerateDataKey"]
    Resource  = [arn]
    Condition = { StringLike = { "kms:ViaService" = "sqs.${local.region}.*" } }
  }]
  network_actions = [
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:AssignPrivateIpAddresses",
    "ec2:UnassignPrivateIpAddresses",
  ]
  # Lambda requires these actions on all resources. Only calls from the function's code carry lambda:SourceFunctionArn, so the
  # second statement denies them to the code.
  lambda_network = [for statement in [
    { Sid = "LambdaNetwork", Effect = "Allow", Action = local.network_actions, Resource = ["*"] },
    { Sid = "NotTheCode", Effect = "Deny", Action = local.network_actions, Resource = ["*"], Condition = { Null = { "lambda:SourceFunctionArn" = "false" } } },
  ] : statement if length(var.subnet_ids) > 0]
}

resource "aws_iam_role" "this" {
  for_each = local.functions

  name                 = "${local.name}-${each.key}"
  permissions_boundary = var.permissions_boundary_arn
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = ["sts:AssumeRole"] }]
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = local.functions

  name = each.key
  role = aws_iam_role.this[each.key].name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      local.shared_statements,
      local.function_statements[each.key],
      [{
        Sid      = "LambdaLogs"
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = ["${aws_cloudwatch_log_group.this[each.key].arn}:*"]
      }],
      [local.lambda_dead_letters],
      [for statement in local.lambda_queue : statement if each.key == "reaper"],
      local.lambda_key,
      local.lambda_network,
    )
  })
}

# infra/kubernetes/rbac.yaml grants the groups their permissions.
resource "aws_eks_access_entry" "this" {
  for_each = { for name, function in local.functions : name => function if var.create_access_entries }

  cluster_name      = var.cluster_name
  principal_arn     = aws_iam_role.this[each.key].arn
  kubernetes_groups = ["nodemedic:${each.key}"]
  tags              = var.tags
}

# Read-only policy for operators. It is not attached to any principal.
resource "aws_iam_policy" "viewer" {
  name        = "${local.name}-viewer"
  description = "Lets a person run nodemedic doctor, and change nothing"
  tags        = var.tags

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [local.describe_cluster],
      local.function_statements.doctor,
      [{
        Sid      = "Deployment"
        Effect   = "Allow"
        Action   = ["ssm:GetParameter"]
        Resource = ["arn:${local.partition}:ssm:${local.region}:${local.account}:parameter${aws_ssm_parameter.deployment.name}"]
      }],
      [{
        Sid      = "Settings"
        Effect   = "Allow"
        Action   = ["lambda:GetFunctionConfiguration"]
        Resource = [for function in aws_lambda_function.this : function.arn]
      }],
      [for name, function in aws_lambda_function.this : {
        Sid      = "Doctor"
        Effect   = "Allow"
        Action   = ["lambda:InvokeFunction"]
        Resource = [function.arn]
      } if name == "doctor"],
    )
  })
}
