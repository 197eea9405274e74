//go:build deploy

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// stack is template.yaml, translated and created on moto.
type stack struct {
	account    account
	template   template
	deployment deployment
}

// template is plain CloudFormation. Its expressions are untyped until a resolver evaluates them.
type template struct {
	Parameters map[string]templateParameter
	Conditions map[string]any
	Rules      map[string]struct{ Assertions []struct{ Assert any } }
	Resources  map[string]struct {
		Type, Condition string
		Properties      map[string]any
	}
}

type templateParameter struct {
	Type, AllowedPattern string
	Default              any
	AllowedValues        []any
	MinValue, MaxValue   *int
}

func (s scenario) createStack(t *testing.T) stack {
	a := account{motoForStacks(t), s.region}
	parameters := encodeJSON(t, s.inputs.toParameters())
	createdStack := decodeJSON[struct {
		Status   string
		Template template
	}](t, runCommand(t, a.setEndpoint(newPythonCommand("tests/deploy/stack.py", "template.yaml", s.name, s.createPrerequisites(t, a), string(parameters)))))
	if createdStack.Status != "CREATE_COMPLETE" {
		t.Fatalf("the stack's status is %s, expected CREATE_COMPLETE", createdStack.Status)
	}
	return stack{a, createdStack.Template, s.newResolver(t, createdStack.Template, s.inputs).buildDeployment()}
}

// resolver evaluates a template's expressions. moto cannot be used for that: it skips access entries, alarms and queue
// policies, drops most other properties, and supports one partition.
type resolver struct {
	t *testing.T
	template
	parameterValues map[string]string // includes pseudo parameters
}

func (s scenario) newResolver(t *testing.T, tmpl template, in inputs) resolver {
	r := resolver{t, tmpl, map[string]string{"AWS::Partition": s.partition, "AWS::Region": s.region, "AWS::AccountId": testbed.Account}}
	for name, p := range tmpl.Parameters {
		r.parameterValues[name] = formatParameter(p.Default)
	}
	maps.Copy(r.parameterValues, in.toParameters())
	return r
}

func (r resolver) buildDeployment() deployment {
	type withPolicy struct{ PolicyDocument document[policy] }
	d := newDeployment()
	var attach []func()
	for id, resource := range r.Resources {
		if !r.hasResource(id) || resource.Type == "AWS::IAM::ManagedPolicy" {
			continue
		}
		properties := r.resolveProperties(id)
		switch resource.Type {
		case "AWS::SQS::QueuePolicy":
			queues := decodeJSON[struct{ Queues [1]string }](r.t, properties).Queues
			attach = append(attach, func() {
				d.attachQueuePolicy(parseLogicalID(queues[0]), decodeJSON[withPolicy](r.t, properties).PolicyDocument.Decoded)
			})
			continue
		case "AWS::IAM::Role":
			attach = append(attach, func() {
				roleProperties := decodeJSON[struct {
					Policies          []withPolicy
					ManagedPolicyArns []string
				}](r.t, properties)
				for _, arn := range roleProperties.ManagedPolicyArns {
					roleProperties.Policies = append(roleProperties.Policies, decodeJSON[withPolicy](r.t, r.resolveProperties(parseLogicalID(arn))))
				}
				for _, p := range roleProperties.Policies {
					d.attachRolePolicy(id, p.PolicyDocument.Decoded)
				}
			})
		}
		d.addResource(r.t, resource.Type, id, properties)
	}
	d.Viewer = decodeJSON[withPolicy](r.t, r.resolveProperties("ViewerPolicy")).PolicyDocument.Decoded
	for _, policy := range attach {
		policy()
	}
	return d
}

func (r resolver) resolveProperties(id string) json.RawMessage {
	return encodeJSON(r.t, r.evaluateExpression(r.Resources[id].Properties))
}

func (r resolver) hasResource(id string) bool {
	resource, isDeclared := r.Resources[id]
	return isDeclared && (resource.Condition == "" || r.evaluateCondition(r.Conditions[resource.Condition]))
}

func (r resolver) evaluateCondition(condition any) bool {
	return r.evaluateExpression(condition).(bool)
}

// evaluateExpression returns the value of expression, or nil for AWS::NoValue.
func (r resolver) evaluateExpression(expression any) any {
	switch expression := expression.(type) {
	case []any:
		list := []any{}
		for _, item := range expression {
			if item = r.evaluateExpression(item); item != nil {
				list = append(list, item)
			}
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, item := range expression {
			if len(expression) == 1 && (key == "Ref" || key == "Condition" || strings.HasPrefix(key, "Fn::")) {
				return r.callIntrinsic(key, item)
			}
			if item = r.evaluateExpression(item); item != nil {
				object[key] = item
			}
		}
		return object
	}
	return expression
}

var substitutionPattern = regexp.MustCompile(`\$\{[^}]+\}`)

func (r resolver) callIntrinsic(name string, argument any) any {
	args, isList := argument.([]any)
	if !isList {
		args = []any{argument}
	}
	switch name {
	case "Ref":
		return r.resolveReference(args[0].(string), "")
	case "Fn::GetAtt":
		return r.resolveReference(args[0].(string), args[1].(string))
	case "Condition":
		return r.evaluateCondition(r.Conditions[args[0].(string)])
	case "Fn::If":
		if r.evaluateCondition(r.Conditions[args[0].(string)]) {
			return r.evaluateExpression(args[1])
		}
		return r.evaluateExpression(args[2])
	case "Fn::Equals":
		return r.evaluateExpression(args[0]) == r.evaluateExpression(args[1])
	case "Fn::Not":
		return !r.evaluateCondition(args[0])
	case "Fn::Or":
		return slices.ContainsFunc(args, r.evaluateCondition)
	case "Fn::And":
		return !slices.ContainsFunc(args, func(condition any) bool { return !r.evaluateCondition(condition) })
	case "Fn::Split":
		return strings.Split(r.evaluateExpression(args[1]).(string), args[0].(string))
	case "Fn::Join":
		return strings.Join(r.evaluateExpression(args[1]).([]string), args[0].(string))
	case "Fn::Sub":
		own, _ := r.evaluateExpression(args[len(args)-1]).(map[string]any)
		return substitutionPattern.ReplaceAllStringFunc(args[0].(string), func(found string) string {
			id, attribute, _ := strings.Cut(strings.Trim(found, "${}"), ".")
			if value, given := own[id]; given {
				return fmt.Sprint(value)
			}
			return fmt.Sprint(r.resolveReference(id, attribute))
		})
	}
	r.t.Fatalf("the resolver does not support %s", name)
	return nil
}

func (r resolver) resolveReference(id, attribute string) any {
	if value, known := r.parameterValues[id]; known {
		if r.Parameters[id].Type == "Number" {
			return json.Number(value)
		}
		return value
	}
	if id == "AWS::NoValue" {
		return nil
	}
	if !r.hasResource(id) {
		r.t.Fatalf("the template refers to %s, which these inputs exclude", id)
	}
	switch r.Resources[id].Type + "." + attribute {
	case "AWS::SQS::Queue.":
		return formatSymbol(id, "Url")
	case "AWS::SQS::Queue.QueueName", "AWS::Lambda::Function.":
		return formatSymbol(id, "Name")
	case "AWS::Logs::LogGroup.":
		return r.evaluateExpression(r.Resources[id].Properties["LogGroupName"])
	case "AWS::Logs::LogGroup.Arn":
		return formatSymbol(id, "Arn") + ":*"
	}
	return formatSymbol(id, attribute)
}

// listViolations returns the parameters and rules for which CloudFormation would reject the inputs.
func (r resolver) listViolations() (refused []string) {
	for name, p := range r.Parameters {
		value := r.parameterValues[name]
		number, _ := strconv.Atoi(value)
		if p.AllowedPattern != "" && !regexp.MustCompile("^(?:"+p.AllowedPattern+")$").MatchString(value) ||
			p.AllowedValues != nil && !slices.ContainsFunc(p.AllowedValues, func(v any) bool { return formatParameter(v) == value }) ||
			p.MinValue != nil && number < *p.MinValue || p.MaxValue != nil && number > *p.MaxValue {
			refused = append(refused, name)
		}
	}
	for name, rule := range r.Rules {
		for _, assertion := range rule.Assertions {
			if !r.evaluateCondition(assertion.Assert) {
				refused = append(refused, name)
			}
		}
	}
	return refused
}
