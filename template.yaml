AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: nodemedic repairs an EKS cluster's nodes from outside it. Apply its Kubernetes manifests first.

Metadata:
  cfn-lint:
    config:
      # These checks validate the empty defaults in properties that a condition excludes.
      ignore_checks: [W1030, W1033]

Parameters:
  ClusterName:
    Description: Name of the EKS cluster, in this account and region
    Type: String
    AllowedPattern: "[0-9A-Za-z][0-9A-Za-z_-]{0,99}"
    ConstraintDescription: "must be a cluster's name, not its ARN: up to 100 letters, digits, hyphens and underscores"

  # Function modes
  DryRun:
    Description: "Put every function in dry run: it decides and logs, and changes nothing"
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  ReaperMode:
    Description: The reaper removes the Nodes of terminated instances
    Type: String
    Default: enabled
    AllowedValues: [enabled, dry-run, disabled]
  DrainerMode:
    Description: The drainer moves the pods off a node before its instance is interrupted
    Type: String
    Default: enabled
    AllowedValues: [enabled, dry-run, disabled]
  NodeclassMode:
    Description: The nodeclass function updates and heals EC2NodeClasses
    Type: String
    Default: enabled
    AllowedValues: [enabled, dry-run, disabled]
  DoctorMode:
    Description: The doctor function diagnoses the cluster and publishes an event for each finding. In dry run it publishes nothing
    Type: String
    Default: enabled
    AllowedValues: [enabled, dry-run, disabled]
  FencerMode:
    Description: The fencer terminates hung instances. Only when it is enabled may any role terminate one
    Type: String
    Default: disabled
    AllowedValues: [enabled, dry-run, disabled]

  # Settings of the functions
  EventBusName:
    Description: Existing bus that receives outcome events. AWS's own events are always read from the default bus
    Type: String
    Default: default
    AllowedPattern: "[0-9A-Za-z._-]{1,256}"
    ConstraintDescription: must be a bus's name, not its ARN
  ExtraFinalizers:
    Description: Finalizers, besides Karpenter's, that the reaper may remove once the instance is terminated
    Type: String
    Default: ""
    AllowedPattern: "([0-9A-Za-z._/-]+(,[0-9A-Za-z._/-]+)*)?"
    ConstraintDescription: must be finalizers' names, with commas and no spaces between them
  LastCall:
    Description: Just before an interruption, gracefully delete the pods that a PodDisruptionBudget or an annotation still protects
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  Surge:
    Description: Start a Deployment's replacement pod before the old one is evicted
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  SurgeTimeout:
    Description: Maximum time for which a voluntary drain waits for a replacement pod to become ready
    Type: String
    Default: 10m
    AllowedPattern: "[1-9][0-9]*[hms]([0-9]+[ms])*"
    ConstraintDescription: must be more than zero, in hours, minutes and seconds, such as 10m or 1h30m
  SurgeOverlap:
    Description: Time for which a pod behind a Service keeps running after its replacement is ready, so that load balancers can register the replacement
    Type: String
    Default: 30s
    AllowedPattern: "([0-9]+([.][0-9]+)?[hms])+"
    ConstraintDescription: must be in hours, minutes and seconds, such as 30s or 0s
  DrainTimeout:
    Description: Maximum time for which a lifecycle hook delays a termination. If empty, Auto Scaling's limit for the hook applies
    Type: String
    Default: ""
    AllowedPattern: "([1-9][0-9]*[hms]([0-9]+[ms])*)?"
    ConstraintDescription: must be empty, or more than zero in hours, minutes and seconds, such as 15m or 1h30m
  LoadBalancerHold:
    Description: Minimum duration of a voluntary drain or a lifecycle hook, so that load balancers can deregister the node
    Type: String
    Default: 0s
    AllowedPattern: "([0-9]+([.][0-9]+)?[hms])+"
    ConstraintDescription: must be in hours, minutes and seconds, such as 5m or 90s
  AutoScalingGroups:
    Description: Auto Scaling groups whose termination hooks the drainer handles. With none, it has no Auto Scaling permissions
    Type: String
    Default: ""
    AllowedPattern: "([^,:*?$ ][^,:*?$]*(,[^,:*?$ ][^,:*?$]*)*)?"
    ConstraintDescription: must be groups' names, not ARNs or wildcards, with commas and no spaces between them
  LifecycleHooks:
    Description: Names of the termination hooks that the drainer completes
    Type: String
    Default: nodemedic
    AllowedPattern: "[0-9A-Za-z_/-]+(,[0-9A-Za-z_/-]+)*"
    ConstraintDescription: must be one or more hooks' names, with commas and no spaces between them
  Maintenance:
    Description: Drain a node before a scheduled retirement or stop, or before all scheduled maintenance
    Type: String
    Default: retirement
    AllowedValues: [retirement, all]
  MaintenanceLead:
    Description: How long before scheduled maintenance a node is drained
    Type: String
    Default: 1h
    AllowedPattern: "[1-9][0-9]*[hms]([0-9]+[ms])*"
    ConstraintDescription: must be more than zero, in hours, minutes and seconds, such as 1h or 1h30m
  Rebalance:
    Description: Action on a spot rebalance recommendation
    Type: String
    Default: ignore
    AllowedValues: [ignore, cordon, drain]
  AmiSoakTime:
    Description: Minimum age of a new AMI before a class follows it, as a Go duration
    Type: String
    Default: 0s
    AllowedPattern: "([0-9]+([.][0-9]+)?[hms])+"
    ConstraintDescription: must be in hours, minutes and seconds, such as 72h or 1h30m
  HealNodeclasses:
    Description: Make Karpenter re-evaluate an EC2NodeClass whose Ready=False is stale
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  ReleaseTerminatingClasses:
    Description: Remove the finalizer of a Terminating EC2NodeClass once no NodeClaim refers to it
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  LiftStuckTaints:
    Description: Remove a stale CSI startup taint from a Node
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  FenceAfter:
    Description: Time without a heartbeat before the fencer terminates an instance whose status checks pass
    Type: String
    Default: 10m
    AllowedPattern: "([2-9]|[1-9][0-9]+)m|[1-9][0-9]*h([0-9]+m)?"
    ConstraintDescription: must be in whole minutes or hours and at least 2m, such as 10m or 1h30m

  # Access
  SsmParameterPrefix:
    Description: Path of your own AMI parameters, which nodeclass may read and is triggered by. AWS's public ones are always readable
    Type: String
    Default: /nodemedic/ami/
    AllowedPattern: "/([0-9A-Za-z._-]+/)+"
    ConstraintDescription: must start and end with a slash and have no wildcard, such as /platform/ami/
  CreateAccessEntries:
    Description: Map each role to its Kubernetes group. Turn off if the cluster has only the aws-auth ConfigMap
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  SubnetIds:
    Description: Private subnets to run in, for a private or address-restricted cluster endpoint
    Type: String
    Default: ""
    AllowedPattern: "(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?"
    ConstraintDescription: must be subnet ids, with commas and no spaces between them
  SecurityGroupIds:
    Description: Security groups of the functions, with SubnetIds
    Type: String
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?"
    ConstraintDescription: must be security group ids, with commas and no spaces between them
  PermissionsBoundaryArn:
    Description: Permissions boundary of the roles
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9a-z]+:policy/.+)?"
    ConstraintDescription: must be an IAM policy's ARN
  KmsKeyArn:
    Description: Your own key for the queues, logs, archive and function settings, in place of AWS's keys
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[0-9a-z-]+:[0-9]{12}:key/.+)?"
    ConstraintDescription: must be a key's ARN, not its id or an alias

  # Notifications
  SnsTopicArn:
    Description: Existing standard topic that the alarms notify
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:[0-9a-z-]+:[0-9]{12}:[0-9A-Za-z_-]+)?"
    ConstraintDescription: must be the ARN of a standard (not FIFO) topic
  NotifyOutcomes:
    Description: Also send the topic a message for each change that a function makes
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  ChatTopicArn:
    Description: Existing standard topic that gets changes and findings in the form that Amazon Q Developer shows in Slack and Teams
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:[0-9a-z-]+:[0-9]{12}:[0-9A-Za-z_-]+)?"
    ConstraintDescription: must be the ARN of a standard (not FIFO) topic

  # Sizes
  MemorySize:
    Description: Memory of each function, in MB
    Type: Number
    Default: 1024
    MinValue: 128
    MaxValue: 10240
  ReaperConcurrency:
    Description: Maximum concurrent reaper invocations for the queue. It bounds their share of the account's EC2 rate limit
    Type: Number
    Default: 4
    MinValue: 2
    MaxValue: 1000
  LogRetentionDays:
    Description: Days to keep logs
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
  ArchiveRetentionDays:
    Description: Days to keep AWS's events for replay
    Type: Number
    Default: 14
    MinValue: 1

Rules:
  AtLeastOneFunction:
    Assertions:
      - AssertDescription: At least one of ReaperMode, DrainerMode and NodeclassMode must not be disabled
        Assert: !Or
          - !Not [!Equals [!Ref ReaperMode, disabled]]
          - !Not [!Equals [!Ref DrainerMode, disabled]]
          - !Not [!Equals [!Ref NodeclassMode, disabled]]
  CompleteVpcConfig:
    Assertions:
      - AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither
        Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  OutcomesHaveTopic:
    Assertions:
      - AssertDescription: NotifyOutcomes needs SnsTopicArn
        Assert: !Or [!Equals [!Ref NotifyOutcomes, "false"], !Not [!Equals [!Ref SnsTopicArn, ""]]]

Conditions:
  HasReaper: !Not [!Equals [!Ref ReaperMode, disabled]]
  HasDrainer: !Not [!Equals [!Ref DrainerMode, disabled]]
  HasNodeclass: !Not [!Equals [!Ref NodeclassMode, disabled]]
  HasDoctor: !Not [!Equals [!Ref DoctorMode, disabled]]
  HasFencer: !Not [!Equals [!Ref FencerMode, disabled]]
  ReaperIsDry: !Or [!Equals [!Ref DryRun, "true"], !Equals [!Ref ReaperMode, dry-run]]
  DrainerIsDry: !Or [!Equals [!Ref DryRun, "true"], !Equals [!Ref DrainerMode, dry-run]]
  NodeclassIsDry: !Or [!Equals [!Ref DryRun, "true"], !Equals [!Ref NodeclassMode, dry-run]]
  DoctorIsDry: !Or [!Equals [!Ref DryRun, "true"], !Equals [!Ref DoctorMode, dry-run]]
  FencerTerminates: !And [!Equals [!Ref DryRun, "false"], !Equals [!Ref FencerMode, enabled]]
  MapsReaper: !And [!Condition HasReaper, !Equals [!Ref CreateAccessEntries, "true"]]
  MapsDrainer: !And [!Condition HasDrainer, !Equals [!Ref CreateAccessEntries, "true"]]
  MapsNodeclass: !And [!Condition HasNodeclass, !Equals [!Ref CreateAccessEntries, "true"]]
  MapsDoctor: !And [!Condition HasDoctor, !Equals [!Ref CreateAccessEntries, "true"]]
  MapsFencer: !And [!Condition HasFencer, !Equals [!Ref CreateAccessEntries, "true"]]
  HandlesHooks: !And [!Condition HasDrainer, !Not [!Equals [!Ref AutoScalingGroups, ""]]]
  HandlesRebalances: !And [!Condition HasDrainer, !Not [!Equals [!Ref Rebalance, ignore]]]
  InVpc: !Not [!Equals [!Ref SubnetIds, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasTopic: !Not [!Equals [!Ref SnsTopicArn, ""]]
  NotifiesOutcomes: !Equals [!Ref NotifyOutcomes, "true"]
  HasChat: !Not [!Equals [!Ref ChatTopicArn, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Architectures: [arm64]
    Handler: bootstrap
    MemorySize: !Ref MemorySize
    KmsKeyArn: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Split [",", !Ref SubnetIds]
        SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
      - !Ref AWS::NoValue
    Environment:
      Variables:
        CLUSTER_NAME: !Ref ClusterName
        EVENT_BUS_NAME: !Ref EventBusName
        CHAT_TOPIC_ARN: !Ref ChatTopicArn

# CloudFormation generates the names that have a short length limit, so that clusters never collide.
Resources:
  # -------------------- reaper

  Reaper:
    Type: AWS::Serverless::Function
    Condition: HasReaper
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Removes the Nodes, NodeClaims and pods of terminated instances
      CodeUri: .
      Role: !GetAtt ReaperRole.Arn
      Timeout: 60
      LoggingConfig: {LogFormat: JSON, LogGroup: !Ref ReaperLogs}
      Environment:
        Variables:
          DRY_RUN: !If [ReaperIsDry, "true", "false"]
          EXTRA_FINALIZERS: !Ref ExtraFinalizers
      EventInvokeConfig:
        # With Lambda's two retries, a sweep is dead-lettered only after failing for three minutes.
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 600
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt DeadLettersQueue.Arn}
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Description: Finds terminated instances whose event was missed
            Schedule: rate(1 minute)
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt TerminationsQueue.Arn
            # A non-zero batching window can delay an event on an idle queue by 20 seconds.
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref ReaperConcurrency}

  ReaperTerminations:
    Type: AWS::Events::Rule
    Condition: HasReaper
    Properties:
      Description: Terminated and stopped instances, queued for the reaper
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail: {state: [terminated, stopped]}
      Targets:
        - Id: reaper
          Arn: !GetAtt TerminationsQueue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  TerminationsQueue:
    Type: AWS::SQS::Queue
    Condition: HasReaper
    Properties:
      MessageRetentionPeriod: 1209600 # 14 days, the maximum
      VisibilityTimeout: 360 # six times the reaper's timeout
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLettersQueue.Arn, maxReceiveCount: 5}
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  TerminationsPolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasReaper
    Properties:
      Queues: [!Ref TerminationsQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OurRules
            Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: ["sqs:SendMessage"]
            Resource: [!GetAtt TerminationsQueue.Arn]
            Condition: {ArnEquals: {"aws:SourceArn": [!GetAtt ReaperTerminations.Arn]}}
          # Without this, any principal in the account with sqs:SendMessage could send. Service principals do not match it.
          - Sid: NobodyElse
            Effect: Deny
            Principal: "*"
            Action: ["sqs:SendMessage"]
            Resource: [!GetAtt TerminationsQueue.Arn]
            Condition: {StringEquals: {"aws:PrincipalAccount": !Ref AWS::AccountId}}
          - Sid: OnlyTLS
            Effect: Deny
            Principal: "*"
            Action: ["sqs:*"]
            Resource: [!GetAtt TerminationsQueue.Arn]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  ReaperRole:
    Type: AWS::IAM::Role
    Condition: HasReaper
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: ["sts:AssumeRole"]}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref SharedPolicy]
      Policies:
        - PolicyName: reaper
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Instances
                Effect: Allow
                Action: ["ec2:DescribeInstances"]
                Resource: ["*"] # no resource-level permissions
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - Sid: LambdaQueue
                Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: [!GetAtt TerminationsQueue.Arn]
              - Sid: LambdaLogs
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: [!GetAtt ReaperLogs.Arn]

  ReaperAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MapsReaper
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReaperRole.Arn
      KubernetesGroups: ["nodemedic:reaper"]

  ReaperLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasReaper
    Properties:
      LogGroupName: !Sub /nodemedic/${ClusterName}/reaper
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # -------------------- drainer

  Drainer:
    Type: AWS::Serverless::Function
    Condition: HasDrainer
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Moves the pods off a node before its instance is interrupted
      CodeUri: .
      Role: !GetAtt DrainerRole.Arn
      Timeout: 180
      LoggingConfig: {LogFormat: JSON, LogGroup: !Ref DrainerLogs}
      Environment:
        Variables:
          DRY_RUN: !If [DrainerIsDry, "true", "false"]
          LAST_CALL: !Ref LastCall
          SURGE: !Ref Surge
          SURGE_TIMEOUT: !Ref SurgeTimeout
          SURGE_OVERLAP: !Ref SurgeOverlap
          DRAIN_TIMEOUT: !Ref DrainTimeout
          LOAD_BALANCER_HOLD: !Ref LoadBalancerHold
          AUTO_SCALING_GROUPS: !Ref AutoScalingGroups
          LIFECYCLE_HOOKS: !Ref LifecycleHooks
          MAINTENANCE: !Ref Maintenance
          MAINTENANCE_LEAD: !Ref MaintenanceLead
          REBALANCE: !Ref Rebalance
      EventInvokeConfig:
        # A warning expires after two minutes, and the schedule discovers hooks and maintenance without an event.
        MaximumRetryAttempts: 1
        MaximumEventAgeInSeconds: 120
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt DeadLettersQueue.Arn}
      Events:
        Warnings:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Spot Instance Interruption Warning, EC2 Capacity Reservation Instance Interruption Warning]
            RetryPolicy: {MaximumEventAgeInSeconds: 120, MaximumRetryAttempts: 185}
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Blocks:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [Capacity Block Expiration Warning, Capacity Block Reservation Expiration Warning]
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Health:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.health]
              detail-type: [AWS Health Event]
              detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Shutdowns:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail: {state: [stopping, shutting-down]}
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Sweep:
          Type: Schedule
          Properties:
            Description: Continues the stored drains, and finds notices whose event was missed
            Schedule: rate(1 minute)
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  # SAM cannot make one of a function's events conditional, so these two rules are declared explicitly.
  DrainerHooks:
    Type: AWS::Events::Rule
    Condition: HandlesHooks
    Properties:
      Description: An instance is waiting in a termination lifecycle hook
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
        detail: {LifecycleHookName: !Split [",", !Ref LifecycleHooks]}
      Targets:
        - Id: drainer
          Arn: !GetAtt Drainer.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  DrainerHooksPermission:
    Type: AWS::Lambda::Permission
    Condition: HandlesHooks
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Drainer
      Principal: events.amazonaws.com
      SourceArn: !GetAtt DrainerHooks.Arn

  DrainerRebalance:
    Type: AWS::Events::Rule
    Condition: HandlesRebalances
    Properties:
      Description: A spot instance is at elevated risk of interruption
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance Rebalance Recommendation]
      Targets:
        - Id: drainer
          Arn: !GetAtt Drainer.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  DrainerRebalancePermission:
    Type: AWS::Lambda::Permission
    Condition: HandlesRebalances
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Drainer
      Principal: events.amazonaws.com
      SourceArn: !GetAtt DrainerRebalance.Arn

  DrainerRole:
    Type: AWS::IAM::Role
    Condition: HasDrainer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: ["sts:AssumeRole"]}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref SharedPolicy]
      Policies:
        - PolicyName: drainer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Instances
                Effect: Allow
                Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:DescribeCapacityReservations"]
                Resource: ["*"] # no resource-level permissions
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - !If
                - HandlesHooks
                - Sid: Groups
                  Effect: Allow
                  Action:
                    - autoscaling:DescribeAutoScalingGroups
                    - autoscaling:DescribeAutoScalingInstances
                    - autoscaling:DescribeLifecycleHooks
                    - autoscaling:DescribeWarmPool
                  Resource: ["*"] # no resource-level permissions
                  Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
                - !Ref AWS::NoValue
              # !Join accepts only a literal delimiter, hence the wildcards. A role cannot access another account's groups.
              - !If
                - HandlesHooks
                - Sid: Hooks
                  Effect: Allow
                  Action: ["autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"]
                  Resource: !Split
                    - ","
                    - !Sub
                      - "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/${Names}"
                      - Names: !Join [",arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/", !Split [",", !Ref AutoScalingGroups]]
                  Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
                - !Ref AWS::NoValue
              - Sid: LambdaLogs
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: [!GetAtt DrainerLogs.Arn]

  DrainerAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MapsDrainer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt DrainerRole.Arn
      KubernetesGroups: ["nodemedic:drainer"]

  DrainerLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasDrainer
    Properties:
      LogGroupName: !Sub /nodemedic/${ClusterName}/drainer
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # -------------------- nodeclass

  Nodeclass:
    Type: AWS::Serverless::Function
    Condition: HasNodeclass
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Updates and heals EC2NodeClasses
      CodeUri: .
      Role: !GetAtt NodeclassRole.Arn
      Timeout: 300
      LoggingConfig: {LogFormat: JSON, LogGroup: !Ref NodeclassLogs}
      Environment:
        Variables:
          DRY_RUN: !If [NodeclassIsDry, "true", "false"]
          AMI_SOAK_TIME: !Ref AmiSoakTime
          HEAL_NODECLASSES: !Ref HealNodeclasses
          RELEASE_TERMINATING_CLASSES: !Ref ReleaseTerminatingClasses
          LIFT_STUCK_TAINTS: !Ref LiftStuckTaints
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 1800
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt DeadLettersQueue.Arn}
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Description: Checks every EC2NodeClass and NodePool
            Schedule: rate(5 minutes)
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Parameters:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ssm]
              detail-type: [Parameter Store Change]
              detail:
                name: [{prefix: !Ref SsmParameterPrefix}]
                operation: [Create, Update, LabelParameterVersion]
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Images:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 AMI State Change]
              detail: {State: [available, deregistered, disabled]}
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
        Reaped:
          Type: EventBridgeRule
          Properties:
            EventBusName: !Ref EventBusName
            Pattern:
              source: [nodemedic]
              detail-type: [Node Reaped]
              detail:
                cluster: [!Ref ClusterName]
                nodeClass: {terminating: [true]}
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  NodeclassRole:
    Type: AWS::IAM::Role
    Condition: HasNodeclass
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: ["sts:AssumeRole"]}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref SharedPolicy]
      Policies:
        - PolicyName: nodeclass
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Images
                Effect: Allow
                Action: ["ec2:DescribeImages"]
                Resource: ["*"] # no resource-level permissions
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - Sid: Parameters
                Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${SsmParameterPrefix}*
              - Sid: LambdaLogs
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: [!GetAtt NodeclassLogs.Arn]

  NodeclassAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MapsNodeclass
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeclassRole.Arn
      KubernetesGroups: ["nodemedic:nodeclass"]

  NodeclassLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasNodeclass
    Properties:
      LogGroupName: !Sub /nodemedic/${ClusterName}/nodeclass
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # -------------------- doctor

  Doctor:
    Type: AWS::Serverless::Function
    Condition: HasDoctor
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Diagnoses the cluster and publishes an event for each finding
      CodeUri: .
      Role: !GetAtt DoctorRole.Arn
      Timeout: 60
      LoggingConfig: {LogFormat: JSON, LogGroup: !Ref DoctorLogs}
      Environment:
        # The doctor needs the other functions' settings to predict which problems they will repair.
        Variables:
          DRY_RUN: !If [DoctorIsDry, "true", "false"]
          EXTRA_FINALIZERS: !Ref ExtraFinalizers
          AMI_SOAK_TIME: !Ref AmiSoakTime
          HEAL_NODECLASSES: !Ref HealNodeclasses
          RELEASE_TERMINATING_CLASSES: !Ref ReleaseTerminatingClasses
          LIFT_STUCK_TAINTS: !Ref LiftStuckTaints
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 600
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt DeadLettersQueue.Arn}
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Description: Diagnoses the cluster
            Schedule: rate(2 minutes)
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  DoctorRole:
    Type: AWS::IAM::Role
    Condition: HasDoctor
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: ["sts:AssumeRole"]}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref SharedPolicy]
      Policies:
        - PolicyName: doctor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Instances
                Effect: Allow
                Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus"]
                Resource: ["*"] # no resource-level permissions
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - Sid: Images
                Effect: Allow
                Action: ["ec2:DescribeImages"]
                Resource: ["*"] # no resource-level permissions
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - Sid: Parameters
                Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${SsmParameterPrefix}*
              - Sid: LambdaLogs
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: [!GetAtt DoctorLogs.Arn]

  DoctorAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MapsDoctor
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt DoctorRole.Arn
      KubernetesGroups: ["nodemedic:doctor"]

  DoctorLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasDoctor
    Properties:
      LogGroupName: !Sub /nodemedic/${ClusterName}/doctor
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # Read-only policy for operators. It is not attached to any principal.
  ViewerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets a person run nodemedic doctor, and change nothing
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Cluster
            Effect: Allow
            Action: ["eks:DescribeCluster"]
            Resource: [!Sub "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"]
          - Sid: Instances
            Effect: Allow
            Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus"]
            Resource: ["*"] # no resource-level permissions
            Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
          - Sid: Images
            Effect: Allow
            Action: ["ec2:DescribeImages"]
            Resource: ["*"] # no resource-level permissions
            Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
          - Sid: Parameters
            Effect: Allow
            Action: ["ssm:GetParameters"]
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${SsmParameterPrefix}*
          - Sid: Deployment
            Effect: Allow
            Action: ["ssm:GetParameter"]
            Resource: [!Sub "arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/nodemedic/${ClusterName}/deployment"]
          - Sid: Settings
            Effect: Allow
            Action: ["lambda:GetFunctionConfiguration"]
            Resource:
              - !If [HasDoctor, !GetAtt Doctor.Arn, !Ref AWS::NoValue]
              - !If [HasDrainer, !GetAtt Drainer.Arn, !Ref AWS::NoValue]
              - !If [HasFencer, !GetAtt Fencer.Arn, !Ref AWS::NoValue]
              - !If [HasNodeclass, !GetAtt Nodeclass.Arn, !Ref AWS::NoValue]
              - !If [HasReaper, !GetAtt Reaper.Arn, !Ref AWS::NoValue]
          - !If
            - HasDoctor
            - Sid: Doctor
              Effect: Allow
              Action: ["lambda:InvokeFunction"]
              Resource: [!GetAtt Doctor.Arn]
            - !Ref AWS::NoValue

  # -------------------- fencer

  Fencer:
    Type: AWS::Serverless::Function
    Condition: HasFencer
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Terminates hung instances
      CodeUri: .
      Role: !GetAtt FencerRole.Arn
      Timeout: 120
      LoggingConfig: {LogFormat: JSON, LogGroup: !Ref FencerLogs}
      Environment:
        Variables:
          DRY_RUN: !If [FencerTerminates, "false", "true"]
          FENCE_AFTER: !Ref FenceAfter
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 600
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt DeadLettersQueue.Arn}
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Description: Detects hung instances
            Schedule: rate(1 minute)
            DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}

  FencerRole:
    Type: AWS::IAM::Role
    Condition: HasFencer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: ["sts:AssumeRole"]}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref SharedPolicy, !If [FencerTerminates, !Ref FencerTerminatePolicy, !Ref AWS::NoValue]]
      Policies:
        - PolicyName: fencer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Instances
                Effect: Allow
                Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:DescribeInstanceAttribute"]
                Resource: ["*"]
                Condition: {StringEquals: {"aws:RequestedRegion": !Ref AWS::Region}}
              - Sid: LambdaLogs
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: [!GetAtt FencerLogs.Arn]

  # The policy is a JSON string because the condition key contains the cluster name, and !Sub cannot build a YAML key.
  FencerTerminatePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: FencerTerminates
    Properties:
      PolicyDocument: !Sub |
        {"Version": "2012-10-17", "Statement": [{
          "Sid": "Terminate",
          "Effect": "Allow",
          "Action": ["ec2:TerminateInstances"],
          "Resource": ["arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"],
          "Condition": {"StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "owned"}}
        }]}

  FencerAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MapsFencer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt FencerRole.Arn
      KubernetesGroups: ["nodemedic:fencer"]

  FencerLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasFencer
    Properties:
      LogGroupName: !Sub /nodemedic/${ClusterName}/fencer
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # -------------------- shared by the functions

  # Statements whose Sid starts with Lambda are for calls that the Lambda service makes with the role.
  SharedPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Cluster
            Effect: Allow
            Action: ["eks:DescribeCluster"]
            Resource: [!Sub "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"]
          - Sid: Outcomes
            Effect: Allow
            Action: ["events:PutEvents"]
            Resource: [!Sub "arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/${EventBusName}"]
            Condition: {"ForAllValues:StringEquals": {"events:source": nodemedic}}
          - Sid: LambdaDeadLetters
            Effect: Allow
            Action: ["sqs:SendMessage"]
            Resource: [!GetAtt DeadLettersQueue.Arn]
          - !If
            - HasKey
            - Sid: LambdaQueueKey
              Effect: Allow
              Action: ["kms:Decrypt", "kms:GenerateDataKey"]
              Resource: [!Ref KmsKeyArn]
              Condition: {StringLike: {"kms:ViaService": !Sub "sqs.${AWS::Region}.*"}}
            - !Ref AWS::NoValue
          # Lambda requires these actions on all resources. Only calls from the function's code carry lambda:SourceFunctionArn,
          # so the second statement denies them to the code.
          - !If
            - InVpc
            - Sid: LambdaNetwork
              Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: ["*"]
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Sid: NotTheCode
              Effect: Deny
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: ["*"]
              Condition: {"Null": {"lambda:SourceFunctionArn": "false"}}
            - !Ref AWS::NoValue

  DeadLettersQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600 # 14 days, the maximum
      SqsManagedSseEnabled: !If [HasKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  DeadLettersPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLettersQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OurRules
            Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: ["sqs:SendMessage"]
            Resource: [!GetAtt DeadLettersQueue.Arn]
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !If [HasChat, !GetAtt Chat.Arn, !Ref AWS::NoValue]
                  - !If [HasDoctor, !GetAtt DoctorSweep.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerBlocks.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerHealth.Arn, !Ref AWS::NoValue]
                  - !If [HandlesHooks, !GetAtt DrainerHooks.Arn, !Ref AWS::NoValue]
                  - !If [HandlesRebalances, !GetAtt DrainerRebalance.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerShutdowns.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerSweep.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerWarnings.Arn, !Ref AWS::NoValue]
                  - !If [HasFencer, !GetAtt FencerSweep.Arn, !Ref AWS::NoValue]
                  - !If [HasNodeclass, !GetAtt NodeclassImages.Arn, !Ref AWS::NoValue]
                  - !If [HasNodeclass, !GetAtt NodeclassParameters.Arn, !Ref AWS::NoValue]
                  - !If [HasNodeclass, !GetAtt NodeclassReaped.Arn, !Ref AWS::NoValue]
                  - !If [HasNodeclass, !GetAtt NodeclassSweep.Arn, !Ref AWS::NoValue]
                  - !If [NotifiesOutcomes, !GetAtt Outcomes.Arn, !Ref AWS::NoValue]
                  - !If [HasReaper, !GetAtt ReaperSweep.Arn, !Ref AWS::NoValue]
                  - !If [HasReaper, !GetAtt ReaperTerminations.Arn, !Ref AWS::NoValue]
          # Without this, any principal in the account with sqs:SendMessage could send. Service principals do not match it.
          - Sid: NobodyElse
            Effect: Deny
            Principal: "*"
            Action: ["sqs:SendMessage"]
            Resource: [!GetAtt DeadLettersQueue.Arn]
            Condition:
              StringEquals: {"aws:PrincipalAccount": !Ref AWS::AccountId}
              ArnNotEquals:
                aws:PrincipalArn:
                  - !If [HasDoctor, !GetAtt DoctorRole.Arn, !Ref AWS::NoValue]
                  - !If [HasDrainer, !GetAtt DrainerRole.Arn, !Ref AWS::NoValue]
                  - !If [HasFencer, !GetAtt FencerRole.Arn, !Ref AWS::NoValue]
                  - !If [HasNodeclass, !GetAtt NodeclassRole.Arn, !Ref AWS::NoValue]
                  - !If [HasReaper, !GetAtt ReaperRole.Arn, !Ref AWS::NoValue]
          - Sid: OnlyTLS
            Effect: Deny
            Principal: "*"
            Action: ["sqs:*"]
            Resource: [!GetAtt DeadLettersQueue.Arn]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  Archive:
    Type: AWS::Events::Archive
    Properties:
      Description: AWS's events for nodemedic, kept for replay
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
      RetentionDays: !Ref ArchiveRetentionDays
      KmsKeyIdentifier: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      # The patterns of all rules, including those of disabled functions, which may be enabled later.
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [Capacity Block Expiration Warning, Capacity Block Reservation Expiration Warning]
          - source: [aws.health]
            detail-type: [AWS Health Event]
            detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-terminate Lifecycle Action]
            detail: {LifecycleHookName: !Split [",", !Ref LifecycleHooks]}
          - source: [aws.ec2]
            detail-type: [EC2 Instance Rebalance Recommendation]
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [stopping, shutting-down]}
          - source: [aws.ec2]
            detail-type: [EC2 Spot Instance Interruption Warning, EC2 Capacity Reservation Instance Interruption Warning]
          - source: [aws.ec2]
            detail-type: [EC2 AMI State Change]
            detail: {State: [available, deregistered, disabled]}
          - source: [aws.ssm]
            detail-type: [Parameter Store Change]
            detail:
              name: [{prefix: !Ref SsmParameterPrefix}]
              operation: [Create, Update, LabelParameterVersion]
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail: {state: [terminated, stopped]}

  Deployment:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /nodemedic/${ClusterName}/deployment
      Description: How the nodemedic command finds this deployment
      Type: String
      Value: !Sub
        - >-
          {"version": 1,
          "functions": {"reaper": "${ReaperArn}", "drainer": "${DrainerArn}", "nodeclass": "${NodeclassArn}", "doctor": "${DoctorArn}",
          "fencer": "${FencerArn}"},
          "deadLetterQueueUrl": "${DeadLettersQueue}",
          "archiveArn": "${Archive.Arn}",
          "eventBusArn": "arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default",
          "ruleArns": ["${BlocksArn}", "${HealthArn}", "${HooksArn}", "${RebalanceArn}", "${ShutdownsArn}",
          "${WarningsArn}", "${ImagesArn}", "${ParametersArn}", "${TerminationsArn}"]}
        - ReaperArn: !If [HasReaper, !GetAtt Reaper.Arn, ""]
          DrainerArn: !If [HasDrainer, !GetAtt Drainer.Arn, ""]
          NodeclassArn: !If [HasNodeclass, !GetAtt Nodeclass.Arn, ""]
          DoctorArn: !If [HasDoctor, !GetAtt Doctor.Arn, ""]
          FencerArn: !If [HasFencer, !GetAtt Fencer.Arn, ""]
          BlocksArn: !If [HasDrainer, !GetAtt DrainerBlocks.Arn, ""]
          HealthArn: !If [HasDrainer, !GetAtt DrainerHealth.Arn, ""]
          HooksArn: !If [HandlesHooks, !GetAtt DrainerHooks.Arn, ""]
          RebalanceArn: !If [HandlesRebalances, !GetAtt DrainerRebalance.Arn, ""]
          ShutdownsArn: !If [HasDrainer, !GetAtt DrainerShutdowns.Arn, ""]
          WarningsArn: !If [HasDrainer, !GetAtt DrainerWarnings.Arn, ""]
          ImagesArn: !If [HasNodeclass, !GetAtt NodeclassImages.Arn, ""]
          ParametersArn: !If [HasNodeclass, !GetAtt NodeclassParameters.Arn, ""]
          TerminationsArn: !If [HasReaper, !GetAtt ReaperTerminations.Arn, ""]

  # -------------------- notifications, alarms and dashboard

  Outcomes:
    Type: AWS::Events::Rule
    Condition: NotifiesOutcomes
    Properties:
      Description: Forwards each outcome event to the topic
      EventBusName: !Ref EventBusName
      EventPattern:
        source: [nodemedic]
        detail: {cluster: [!Ref ClusterName]}
      Targets:
        - Id: topic
          Arn: !Ref SnsTopicArn
          DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
          # The event's message is omitted: EventBridge substitutes values unescaped, so one quote would drop the notification.
          InputTransformer:
            InputTemplate: '"<what> in cluster <cluster>: <kind> <name>, at <time>. Reason: <reason>."'
            InputPathsMap:
              what: $.detail-type
              time: $.time
              cluster: $.detail.cluster
              kind: $.detail.object.kind
              name: $.detail.object.name
              reason: $.detail.reason

  Chat:
    Type: AWS::Events::Rule
    Condition: HasChat
    Properties:
      Description: Forwards each chat notice to its topic
      EventBusName: !Ref EventBusName
      EventPattern:
        source: [nodemedic]
        detail-type: [Chat Notice]
        detail: {forCluster: [!Ref ClusterName]}
      Targets:
        - Id: chat
          Arn: !Ref ChatTopicArn
          DeadLetterConfig: {Arn: !GetAtt DeadLettersQueue.Arn}
          # The function builds the whole message, because an input transformer would not escape text from the cluster.
          InputPath: $.detail.notification

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-dead-letters
      AlarmDescription: !Sub "An event could not be handled. Run: nodemedic replay --dlq --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLettersQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      DatapointsToAlarm: 1
      TreatMissingData: notBreaching

  # The Errors metric omits failed SQS batch items, and the Failures metric omits crashes and timeouts.
  ReaperErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasReaper
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-reaper-errors
      AlarmDescription: !Sub "The reaper function is failing. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Metrics:
        - {Id: total, Expression: SUM(METRICS()), ReturnData: true}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Reaper}]}
            Stat: Sum
            Period: 300
        - Id: failures
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: nodemedic
              MetricName: Failures
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: reaper}]
            Stat: Sum
            Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching

  # The next sweep recovers from a transient error, but a failed drain cannot be retried later.
  DrainerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDrainer
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-drainer-errors
      AlarmDescription: !Sub "The drainer function is failing. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Metrics:
        - {Id: total, Expression: SUM(METRICS()), ReturnData: true}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Drainer}]}
            Stat: Sum
            Period: 300
        - Id: failures
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: nodemedic
              MetricName: Failures
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: drainer}]
            Stat: Sum
            Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      DatapointsToAlarm: 1
      TreatMissingData: notBreaching

  NodeclassErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNodeclass
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-nodeclass-errors
      AlarmDescription: !Sub "The nodeclass function is failing. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Metrics:
        - {Id: total, Expression: SUM(METRICS()), ReturnData: true}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Nodeclass}]}
            Stat: Sum
            Period: 300
        - Id: failures
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: nodemedic
              MetricName: Failures
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: nodeclass}]
            Stat: Sum
            Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching

  DoctorErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDoctor
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-doctor-errors
      AlarmDescription: !Sub "The doctor function is failing. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Metrics:
        - {Id: total, Expression: SUM(METRICS()), ReturnData: true}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Doctor}]}
            Stat: Sum
            Period: 300
        - Id: failures
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: nodemedic
              MetricName: Failures
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: doctor}]
            Stat: Sum
            Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching

  FencerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFencer
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-fencer-errors
      AlarmDescription: !Sub "The fencer function is failing. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Metrics:
        - {Id: total, Expression: SUM(METRICS()), ReturnData: true}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Fencer}]}
            Stat: Sum
            Period: 300
        - Id: failures
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: nodemedic
              MetricName: Failures
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: fencer}]
            Stat: Sum
            Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching

  ReaperSweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasReaper
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-reaper-sweep-stopped
      AlarmDescription: !Sub "The reaper function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: reaper}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      EvaluationPeriods: 2
      DatapointsToAlarm: 2
      TreatMissingData: breaching

  DrainerSweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDrainer
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-drainer-sweep-stopped
      AlarmDescription: !Sub "The drainer function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: drainer}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      EvaluationPeriods: 2
      DatapointsToAlarm: 2
      TreatMissingData: breaching

  NodeclassSweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNodeclass
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-nodeclass-sweep-stopped
      AlarmDescription: !Sub "The nodeclass function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: nodeclass}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      EvaluationPeriods: 4
      DatapointsToAlarm: 4
      TreatMissingData: breaching

  DoctorSweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDoctor
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-doctor-sweep-stopped
      AlarmDescription: !Sub "The doctor function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: doctor}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      EvaluationPeriods: 2
      DatapointsToAlarm: 2
      TreatMissingData: breaching

  FencerSweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFencer
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-fencer-sweep-stopped
      AlarmDescription: !Sub "The fencer function no longer finishes its sweep. Run: nodemedic check --remote --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Sweeps
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: fencer}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      EvaluationPeriods: 2
      DatapointsToAlarm: 2
      TreatMissingData: breaching

  FencerTerminatedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasFencer
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-fencer-terminated
      AlarmDescription: !Sub "The fencer has terminated a hung instance. Run: nodemedic history --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Changes
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: fencer}]
      Statistic: Sum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      DatapointsToAlarm: 1
      TreatMissingData: notBreaching

  ReaperFindingsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasReaper
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-reaper-findings
      AlarmDescription: !Sub "For 30 minutes the reaper function has reported a finding that it cannot repair. Run: nodemedic doctor --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Findings
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: reaper}]
      Statistic: Minimum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 6
      DatapointsToAlarm: 6
      TreatMissingData: notBreaching

  NodeclassFindingsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNodeclass
    Properties:
      AlarmName: !Sub nodemedic-${ClusterName}-nodeclass-findings
      AlarmDescription: !Sub "For 30 minutes the nodeclass function has reported a finding that it cannot repair. Run: nodemedic doctor --cluster ${ClusterName}"
      AlarmActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      OKActions: !If [HasTopic, [!Ref SnsTopicArn], []]
      Namespace: nodemedic
      MetricName: Findings
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}, {Name: Function, Value: nodeclass}]
      Statistic: Minimum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 6
      DatapointsToAlarm: 6
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub nodemedic-${ClusterName}-${AWS::Region} # dashboards are global
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "metric", "properties": {"title": "Changes made", "stat": "Sum", "region": "${AWS::Region}", "metrics": [
              ["nodemedic", "Changes", "Cluster", "${ClusterName}", "Function", "reaper"],
              ["nodemedic", "Changes", "Cluster", "${ClusterName}", "Function", "drainer"],
              ["nodemedic", "Changes", "Cluster", "${ClusterName}", "Function", "nodeclass"],
              ["nodemedic", "Changes", "Cluster", "${ClusterName}", "Function", "fencer"]]}},
            {"type": "metric", "properties": {"title": "Open findings", "stat": "Maximum", "region": "${AWS::Region}", "metrics": [
              ["nodemedic", "Findings", "Cluster", "${ClusterName}", "Function", "reaper"],
              ["nodemedic", "Findings", "Cluster", "${ClusterName}", "Function", "drainer"],
              ["nodemedic", "Findings", "Cluster", "${ClusterName}", "Function", "nodeclass"],
              ["nodemedic", "Findings", "Cluster", "${ClusterName}", "Function", "doctor"],
              ["nodemedic", "Findings", "Cluster", "${ClusterName}", "Function", "fencer"]]}},
            {"type": "metric", "properties": {"title": "Failures", "stat": "Sum", "region": "${AWS::Region}", "metrics": [
              ["nodemedic", "Failures", "Cluster", "${ClusterName}", "Function", "reaper"],
              ["nodemedic", "Failures", "Cluster", "${ClusterName}", "Function", "drainer"],
              ["nodemedic", "Failures", "Cluster", "${ClusterName}", "Function", "nodeclass"],
              ["nodemedic", "Failures", "Cluster", "${ClusterName}", "Function", "doctor"],
              ["nodemedic", "Failures", "Cluster", "${ClusterName}", "Function", "fencer"]]}},
            {"type": "metric", "properties": {"title": "Sweeps finished", "stat": "Sum", "region": "${AWS::Region}", "metrics": [
              ["nodemedic", "Sweeps", "Cluster", "${ClusterName}", "Function", "reaper"],
              ["nodemedic", "Sweeps", "Cluster", "${ClusterName}", "Function", "drainer"],
              ["nodemedic", "Sweeps", "Cluster", "${ClusterName}", "Function", "nodeclass"],
              ["nodemedic", "Sweeps", "Cluster", "${ClusterName}", "Function", "doctor"],
              ["nodemedic", "Sweeps", "Cluster", "${ClusterName}", "Function", "fencer"]]}},
            {"type": "metric", "properties": {"title": "Function errors", "stat": "Sum", "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${ReaperName}", {"label": "reaper"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${DrainerName}", {"label": "drainer"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${NodeclassName}", {"label": "nodeclass"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${DoctorName}", {"label": "doctor"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${FencerName}", {"label": "fencer"}]]}},
            {"type": "metric", "properties": {"title": "Longest run", "stat": "Maximum", "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${ReaperName}", {"label": "reaper"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${DrainerName}", {"label": "drainer"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${NodeclassName}", {"label": "nodeclass"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${DoctorName}", {"label": "doctor"}],
              ["AWS/Lambda", "Duration", "FunctionName", "${FencerName}", {"label": "fencer"}]]}},
            {"type": "metric", "properties": {"title": "Oldest queued termination", "stat": "Maximum", "region": "${AWS::Region}", "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${QueueName}"]]}},
            {"type": "metric", "properties": {"title": "Dead letters", "stat": "Maximum", "region": "${AWS::Region}", "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLettersQueue.QueueName}"]]}}
          ]}
        # A disabled function gets the placeholder name "disabled", which matches no metric.
        - ReaperName: !If [HasReaper, !Ref Reaper, disabled]
          DrainerName: !If [HasDrainer, !Ref Drainer, disabled]
          NodeclassName: !If [HasNodeclass, !Ref Nodeclass, disabled]
          DoctorName: !If [HasDoctor, !Ref Doctor, disabled]
          FencerName: !If [HasFencer, !Ref Fencer, disabled]
          QueueName: !If [HasReaper, !GetAtt TerminationsQueue.QueueName, disabled]

Outputs:
  ReaperArn:
    Condition: HasReaper
    Value: !GetAtt Reaper.Arn
  ReaperRoleArn:
    Description: Without access entries, map it to the group nodemedic:reaper in aws-auth
    Condition: HasReaper
    Value: !GetAtt ReaperRole.Arn
  DrainerArn:
    Condition: HasDrainer
    Value: !GetAtt Drainer.Arn
  DrainerRoleArn:
    Description: Without access entries, map it to the group nodemedic:drainer in aws-auth
    Condition: HasDrainer
    Value: !GetAtt DrainerRole.Arn
  NodeclassArn:
    Condition: HasNodeclass
    Value: !GetAtt Nodeclass.Arn
  NodeclassRoleArn:
    Description: Without access entries, map it to the group nodemedic:nodeclass in aws-auth
    Condition: HasNodeclass
    Value: !GetAtt NodeclassRole.Arn
  DoctorArn:
    Condition: HasDoctor
    Value: !GetAtt Doctor.Arn
  DoctorRoleArn:
    Description: Without access entries, map it to the group nodemedic:doctor in aws-auth
    Condition: HasDoctor
    Value: !GetAtt DoctorRole.Arn
  FencerArn:
    Condition: HasFencer
    Value: !GetAtt Fencer.Arn
  FencerRoleArn:
    Description: Without access entries, map it to the group nodemedic:fencer in aws-auth
    Condition: HasFencer
    Value: !GetAtt FencerRole.Arn
  ViewerPolicyArn:
    Description: Attach it to the people who may run nodemedic doctor
    Value: !Ref ViewerPolicy
  DeadLetterQueueUrl:
    Value: !Ref DeadLettersQueue
  ArchiveArn:
    Value: !GetAtt Archive.Arn
  DashboardName:
    Value: !Ref Dashboard
