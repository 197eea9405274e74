package event

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
)

// unmarshal decodes with the semantics of encoding/json v1, but uses the errors of v2, which do not make several copies of a
// very long field name.
func unmarshal[T any](data []byte, target *T, options ...json.Options) error {
	return simplifyJSONError(json.Unmarshal(data, target, jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false), json.JoinOptions(options...)))
}

var kindNames = map[jsontext.Kind]string{
	jsontext.KindBeginObject: "object", jsontext.KindBeginArray: "array",
	jsontext.KindString: "string", jsontext.KindNumber: "number",
	jsontext.KindTrue: "bool", jsontext.KindFalse: "bool",
}

// simplifyJSONError rewrites a decoding error in terms of the JSON input instead of Go types.
func simplifyJSONError(err error) error {
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("not JSON: at byte %d: %w", syntaxErr.ByteOffset, syntaxErr.Err)
	}
	semanticErr, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field := strings.TrimPrefix(string(semanticErr.JSONPointer), "/")
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("unknown field %.100q", field)
	case field == "":
		return fmt.Errorf("expected a JSON object, not a JSON %s", kindNames[semanticErr.JSONKind])
	case semanticErr.Err != nil:
		return fmt.Errorf("%.100q: %.300s", field, semanticErr.Err.Error())
	}
	return fmt.Errorf("%.100q cannot be a JSON %s", field, kindNames[semanticErr.JSONKind])
}
