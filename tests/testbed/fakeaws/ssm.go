package fakeaws

import (
	"cmp"
	"time"
)

func init() {
	registerOperation("ssm:GetParameter", withInput(getParameter))
	registerOperation("ssm:GetParameters", withInput(getParameters))
}

// Parameter is an SSM parameter. Version defaults to the previous version plus one, and Modified to the current time.
type Parameter struct {
	Name, Value string
	Type        string // defaults to "String"
	Version     int
	Modified    time.Time
}

type parameterJSON struct {
	Name, Value, Type, ARN string
	Version                int
	LastModifiedDate       float64
}

type parameterStore struct{ byName map[string]parameterJSON }

// PutParameter writes the next version of a parameter.
func (s *Server) PutParameter(p Parameter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[parameterStore](s)
	if store.byName == nil {
		store.byName = map[string]parameterJSON{}
	}
	store.byName[p.Name] = parameterJSON{
		Name: p.Name, Value: p.Value, Type: cmp.Or(p.Type, "String"),
		ARN:              "arn:aws:ssm:" + Region + ":" + Account + ":parameter" + p.Name,
		Version:          cmp.Or(p.Version, store.byName[p.Name].Version+1),
		LastModifiedDate: toEpochSeconds(cmp.Or(p.Modified, time.Now())),
	}
}

// RemoveParameter deletes a parameter.
func (s *Server) RemoveParameter(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(getState[parameterStore](s).byName, name)
}

func getParameter(s *Server, in struct{ Name string }) (any, error) {
	p, ok := getState[parameterStore](s).byName[in.Name]
	if !ok {
		return nil, newBadRequest("ParameterNotFound", "")
	}
	return struct{ Parameter parameterJSON }{p}, nil
}

func getParameters(s *Server, in struct{ Names []string }) (any, error) {
	if len(in.Names) < 1 || len(in.Names) > 10 {
		return nil, newBadRequest("ValidationException", "names must have between 1 and 10 members, not %d", len(in.Names))
	}
	var out struct {
		Parameters        []parameterJSON `json:",omitempty"`
		InvalidParameters []string        `json:",omitempty"`
	}
	for _, name := range in.Names {
		if p, ok := getState[parameterStore](s).byName[name]; ok {
			out.Parameters = append(out.Parameters, p)
		} else {
			out.InvalidParameters = append(out.InvalidParameters, name)
		}
	}
	return out, nil
}
