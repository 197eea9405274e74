# A hook that is never completed delays every scale-in by its timeout, so none is created while the drainer is in dry run.
resource "aws_autoscaling_lifecycle_hook" "this" {
  for_each = toset(var.create_lifecycle_hooks && var.drainer_mode == "enabled" && !var.dry_run ? var.auto_scaling_groups : [])

  name                   = var.lifecycle_hooks[0]
  autoscaling_group_name = each.key
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 300
  default_result         = "CONTINUE"

  depends_on = [aws_cloudwatch_event_target.this]
}
