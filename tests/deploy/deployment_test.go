//go:build deploy

package deploy

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// deployment is the resources that the template or the module creates, as CloudFormation properties keyed by the template's
// logical IDs. Generated names are replaced by symbols such as "{Reaper.Arn}"; see formatSymbol.
type deployment struct {
	Functions   map[string]function
	Async       map[string]asyncConfig // by function
	Consumers   []consumer
	Permissions map[string]permission // by rule
	Roles       map[string]role
	Access      map[string]accessEntry // by role
	Logs        map[string]logGroup
	Queues      map[string]queue
	Rules       map[string]rule
	Alarms      map[string]alarm // by name
	Archive     archive
	Dashboard   dashboard
	Parameter   parameter
	Viewer      policy // for operators
}

func formatSymbol(id, attribute string) string { return "{" + id + "." + attribute + "}" }

// parseLogicalID returns the logical ID in symbol.
func parseLogicalID(symbol string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(symbol, "{"), ".")
	return id
}

type function struct {
	Description, Role, Runtime, Handler, KmsKeyArn string
	Architectures                                  []string
	MemorySize, Timeout                            int
	Environment                                    block[struct{ Variables map[string]string }]
	LoggingConfig                                  block[struct{ LogFormat, LogGroup string }]
	VpcConfig                                      block[struct{ SubnetIDs, SecurityGroupIDs []string }]
}

type asyncConfig struct {
	FunctionName                                   string
	MaximumRetryAttempts, MaximumEventAgeInSeconds int
	DestinationConfig                              block[struct {
		OnFailure block[struct{ Destination string }]
	}]
}

type consumer struct {
	EventSourceArn, FunctionName              string
	BatchSize, MaximumBatchingWindowInSeconds int
	FunctionResponseTypes                     []string
	ScalingConfig                             block[struct{ MaximumConcurrency int }]
}

type permission struct{ Action, FunctionName, Principal, SourceArn string }

type role struct {
	PermissionsBoundary      string
	AssumeRolePolicyDocument document[policy]
	Statements               []statement // of all its policies
}

type policy struct{ Statement []statement }

type statement struct {
	Sid, Effect      string
	Principal        document[any]
	Action, Resource []string
	Condition        map[string]map[string]stringList
}

type accessEntry struct {
	ClusterName, PrincipalArn string
	KubernetesGroups          []string
}

type logGroup struct {
	LogGroupName, KmsKeyID string
	RetentionInDays        int
}

type queue struct {
	MessageRetentionPeriod, VisibilityTimeout int
	SqsManagedSseEnabled                      bool
	KmsMasterKeyID                            string
	RedrivePolicy                             document[struct {
		DeadLetterTargetArn string
		MaxReceiveCount     int
	}]
	Statements []statement
}

type rule struct {
	EventBusName, ScheduleExpression string
	EventPattern                     document[any]
	Targets                          []target
}

type target struct {
	Arn              string
	DeadLetterConfig block[struct{ Arn string }]
	RetryPolicy      block[struct{ MaximumEventAgeInSeconds, MaximumRetryAttempts int }]
	InputPath        string
	InputTransformer block[struct {
		InputTemplate string
		InputPathsMap map[string]string
	}]
}

type alarm struct {
	AlarmName, AlarmDescription, ComparisonOperator, TreatMissingData string
	AlarmActions, OKActions                                           []string
	Threshold, EvaluationPeriods, DatapointsToAlarm, Period           int
	Namespace, MetricName, Statistic                                  string
	Dimensions                                                        dimensions
	Metrics                                                           []metricQuery
}

type metricQuery struct {
	ID, Expression string
	ReturnData     bool
	MetricStat     block[metricStat]
}

type metricStat struct {
	Metric metric
	Stat   string
	Period int
}

type metric struct {
	Namespace, MetricName string
	Dimensions            dimensions
}

type archive struct {
	SourceArn, KmsKeyIdentifier string
	RetentionDays               int
	EventPattern                document[any]
}

type dashboard struct {
	DashboardName string
	DashboardBody document[any]
}

type parameter struct {
	Name, Type string
	Value      document[deploymentManifest]
}

// deploymentManifest is the SSM parameter from which the CLI discovers a deployment.
type deploymentManifest struct {
	Version                                     int
	Functions                                   map[string]string
	DeadLetterQueueURL, ArchiveArn, EventBusArn string
	RuleArns                                    []string
}

func newDeployment() deployment {
	return deployment{
		Functions: map[string]function{}, Async: map[string]asyncConfig{}, Permissions: map[string]permission{},
		Roles: map[string]role{}, Access: map[string]accessEntry{}, Logs: map[string]logGroup{},
		Queues: map[string]queue{}, Rules: map[string]rule{}, Alarms: map[string]alarm{},
	}
}

// addResource decodes properties as a resource of the CloudFormation type kind.
func (d *deployment) addResource(t *testing.T, kind, id string, properties []byte) {
	t.Helper()
	switch kind {
	case "AWS::Lambda::Function":
		d.Functions[id] = decodeJSON[function](t, properties)
	case "AWS::Lambda::EventInvokeConfig":
		config := decodeJSON[asyncConfig](t, properties)
		d.Async[parseLogicalID(config.FunctionName)] = config
	case "AWS::Lambda::EventSourceMapping":
		c := decodeJSON[consumer](t, properties)
		c.FunctionName = parseLogicalID(c.FunctionName) // may be a name or an ARN
		d.Consumers = append(d.Consumers, c)
	case "AWS::Lambda::Permission":
		p := decodeJSON[permission](t, properties)
		d.Permissions[parseLogicalID(p.SourceArn)] = p
	case "AWS::IAM::Role":
		d.Roles[id] = decodeJSON[role](t, properties)
	case "AWS::EKS::AccessEntry":
		entry := decodeJSON[accessEntry](t, properties)
		d.Access[parseLogicalID(entry.PrincipalArn)] = entry
	case "AWS::Logs::LogGroup":
		d.Logs[id] = decodeJSON[logGroup](t, properties)
	case "AWS::SQS::Queue":
		q := queue{VisibilityTimeout: 30}
		requireNoError(t, json.Unmarshal(properties, &q))
		q.SqsManagedSseEnabled = q.SqsManagedSseEnabled && q.KmsMasterKeyID == "" // moto reports both
		d.Queues[id] = q
	case "AWS::Events::Rule":
		r := rule{EventBusName: "default"}
		requireNoError(t, json.Unmarshal(properties, &r))
		d.Rules[id] = r
	case "AWS::CloudWatch::Alarm":
		a := decodeJSON[alarm](t, properties)
		slices.SortFunc(a.Metrics, func(a, b metricQuery) int { return strings.Compare(a.ID, b.ID) })
		d.Alarms[a.AlarmName] = a
	case "AWS::Events::Archive":
		d.Archive = decodeJSON[archive](t, properties)
	case "AWS::CloudWatch::Dashboard":
		d.Dashboard = decodeJSON[dashboard](t, properties)
	case "AWS::SSM::Parameter":
		d.Parameter = decodeJSON[parameter](t, properties)
		rules := &d.Parameter.Value.Decoded.RuleArns
		*rules = slices.DeleteFunc(*rules, func(arn string) bool { return arn == "" })
	default:
		t.Fatalf("%s is a %s, which the comparison does not support", id, kind)
	}
}

func (d *deployment) attachRolePolicy(roleID string, p policy) {
	r := d.Roles[roleID]
	r.Statements = append(r.Statements, p.Statement...)
	slices.SortFunc(r.Statements, func(a, b statement) int { return strings.Compare(a.Sid, b.Sid) })
	d.Roles[roleID] = r
}

func (d *deployment) attachQueuePolicy(queueID string, p policy) {
	q := d.Queues[queueID]
	q.Statements = p.Statement
	d.Queues[queueID] = q
}

// block is an object, which OpenTofu writes as a list of at most one.
type block[T any] struct{ Decoded T }

func (b *block[T]) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) {
		return json.Unmarshal(text, &b.Decoded)
	}
	var list [1]T
	err := json.Unmarshal(text, &list)
	b.Decoded = list[0]
	return err
}

// document is a JSON value that may be encoded as a string.
type document[T any] struct{ Decoded T }

func (d *document[T]) UnmarshalJSON(text []byte) error {
	var inner string
	if json.Unmarshal(text, &inner) == nil && inner == "" {
		return nil
	}
	if json.Valid([]byte(inner)) {
		text = []byte(inner)
	}
	return json.Unmarshal(text, &d.Decoded)
}

// stringList is a policy value that is either a string or a list of strings.
type stringList []string

func (v *stringList) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(v))
}

// dimensions are a map in OpenTofu and a list in CloudFormation.
type dimensions map[string]string

func (d *dimensions) UnmarshalJSON(text []byte) error {
	var list []struct{ Name, Value string }
	if json.Unmarshal(text, &list) != nil {
		return json.Unmarshal(text, (*map[string]string)(d))
	}
	*d = dimensions{}
	for _, dimension := range list {
		(*d)[dimension.Name] = dimension.Value
	}
	return nil
}
