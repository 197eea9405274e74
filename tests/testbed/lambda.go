package testbed

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

var functionTimeouts = map[Role]time.Duration{Reaper: time.Minute, Drainer: 3 * time.Minute, NodeClass: 5 * time.Minute, Doctor: time.Minute, Fencer: 2 * time.Minute}

// deployedMemory is the default of both deployment templates. A function derives its thread count from it, and the emulator's default is three times larger.
const deployedMemory = "AWS_LAMBDA_FUNCTION_MEMORY_SIZE=1024"

// WithTimeout returns an environment variable that sets a Lambda's timeout, rounded to whole seconds.
func WithTimeout(timeout time.Duration) string {
	return fmt.Sprintf("AWS_LAMBDA_FUNCTION_TIMEOUT=%.0f", timeout.Seconds())
}

// Lambda is one execution environment: the real binary under AWS's runtime interface emulator.
// The binary starts on the first invocation and stays warm. Invocations are serialized.
type Lambda struct {
	url, logPath string
	bootstrap    launcher
	stop         func()
	invokeMutex  sync.Mutex
	settings     map[string]string // the environment variables that a deployment would set
	exportLogs   func(logs string) // sends logs to the fake CloudWatch Logs; may be nil
}

// StartLambda runs functions/<role> as role, until the test ends or Reset is called. The "NAME=value" entries in extra
// are added to its environment; see WithTimeout and CredentialsEnv.
func (env *Environment) StartLambda(t TB, role Role, extra ...string) *Lambda {
	t.Helper()
	function := []string{WithTimeout(functionTimeouts[role]), deployedMemory, "AWS_LAMBDA_FUNCTION_NAME=nodemedic-" + ClusterName + "-" + string(role)}
	l := env.StartEmulator(t, BuildBinary(t, string(role)), env.BuildEnv(role, append(function, extra...)...))
	l.settings = map[string]string{"CLUSTER_NAME": ClusterName}
	for _, entry := range extra {
		if name, value, _ := strings.Cut(entry, "="); !strings.HasPrefix(name, "AWS_") {
			l.settings[name] = value
		}
	}
	l.exportLogs = func(logs string) {
		env.AWS.AppendLogs(LogGroup(ClusterName, role), filepath.Base(l.logPath), time.Now(), slices.Collect(strings.Lines(logs))...)
	}
	l.exportLogs("")
	return l
}

// LogGroup returns the name of a function's CloudWatch log group.
func LogGroup(cluster string, role Role) string { return "/nodemedic/" + cluster + "/" + string(role) }

// StartEmulator runs any Lambda binary with exactly the given environment variables.
func (env *Environment) StartEmulator(t TB, binary string, variables []string) *Lambda {
	t.Helper()
	bootstrap, err := newLauncher(binary)
	requireNoError(t, err)
	output, err := os.CreateTemp(env.Dir, "lambda-*.log")
	requireNoError(t, err)
	defer output.Close()
	address := ReserveAddress(t)
	cmd := exec.Command(ToolPath("bin", "aws-lambda-rie"), "--log-level", "error",
		"--runtime-interface-emulator-address", address, "--runtime-api-address", ReserveAddress(t), bootstrap.path)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = variables, filepath.Dir(bootstrap.path), output, output
	l := &Lambda{url: "http://" + address + "/2015-03-31/functions/function/invocations", logPath: output.Name(), bootstrap: bootstrap}
	l.stop, err = StartProcess(cmd)
	requireNoError(t, err)
	t.Cleanup(l.Kill)
	env.resetCleanups.pushFunc(l.Kill)
	err = pollUntil("the Lambda emulator to listen", func() (bool, error) {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil, nil
	})
	if err != nil {
		t.Fatalf("testbed: %v\n%s", err, l.Logs())
	}
	return l
}

// Kill kills the function and its emulator, even during an invocation.
func (l *Lambda) Kill() {
	l.bootstrap.killProcess()
	l.stop()
}

// PID returns the function's process ID, or 0 if it is not running.
func (l *Lambda) PID() int { return l.bootstrap.readPID() }

// Logs returns the combined output of the function and the emulator.
func (l *Lambda) Logs() string {
	output, _ := os.ReadFile(l.logPath)
	return string(output)
}

// Response is the outcome of an invocation.
type Response struct {
	Body []byte
	// Error is the message of a function error, a crash or a timeout. It is empty on success.
	Error string
	// Logs is the output of this invocation.
	Logs     string
	Duration time.Duration
}

// Decode unmarshals the JSON body into target.
func (r Response) Decode(t TB, target any) {
	t.Helper()
	if err := json.Unmarshal(r.Body, target); err != nil {
		t.Fatalf("testbed: decode the response %q: %v", r.Body, err)
	}
}

// Invoke calls TryInvoke, and fails the test if the function returns an error.
func (l *Lambda) Invoke(t TB, payload []byte) Response {
	t.Helper()
	response := l.TryInvoke(payload)
	if response.Error != "" {
		t.Fatalf("the function returned an error: %s\n%s", response.Error, response.Logs)
	}
	return response
}

// TryInvoke sends payload and waits for the response. It is safe for concurrent use.
func (l *Lambda) TryInvoke(payload []byte) Response { return l.invokeWithClientContext(payload, "") }

func (l *Lambda) invokeWithClientContext(payload []byte, clientContext string) Response {
	l.invokeMutex.Lock()
	defer l.invokeMutex.Unlock()
	logInfo, _ := os.Stat(l.logPath)
	start := time.Now()
	body, err := l.postInvocation(payload, clientContext)
	response := Response{Body: body, Duration: time.Since(start), Logs: l.readLogsAfter(logInfo)}
	if l.exportLogs != nil {
		l.exportLogs(response.Logs)
	}
	var failure struct{ ErrorMessage, ErrorType string }
	if err != nil {
		response.Error = err.Error()
	} else if json.Unmarshal(body, &failure) == nil && failure.ErrorMessage+failure.ErrorType != "" {
		response.Error = cmp.Or(failure.ErrorMessage, failure.ErrorType)
	}
	if pid := l.PID(); pid > 0 && syscall.Kill(pid, 0) != nil {
		l.bootstrap.removePIDFile()
	}
	return response
}

func (l *Lambda) readLogsAfter(before os.FileInfo) string {
	file, err := os.Open(l.logPath)
	if err != nil || before == nil {
		return ""
	}
	defer file.Close()
	output, _ := io.ReadAll(io.NewSectionReader(file, before.Size(), 1<<40))
	return string(output)
}

func (l *Lambda) postInvocation(payload []byte, clientContext string) ([]byte, error) {
	request, err := http.NewRequest(http.MethodPost, l.url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Amz-Client-Context", clientContext)
	httpResponse, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer httpResponse.Body.Close()
	body, err := io.ReadAll(httpResponse.Body)
	switch {
	case err != nil:
		return body, err
	case httpResponse.StatusCode != http.StatusOK:
		return body, fmt.Errorf("%s: %s", httpResponse.Status, body)
	case strings.HasPrefix(string(body), "Task timed out"):
		return body, errors.New(string(body))
	}
	return body, nil
}

// LambdaPool is a set of execution environments of one function, for concurrent invocations.
type LambdaPool []*Lambda

// StartLambdaPool starts count execution environments for role.
func (env *Environment) StartLambdaPool(t TB, count int, role Role, extra ...string) LambdaPool {
	t.Helper()
	pool := make(LambdaPool, count)
	for i := range pool {
		pool[i] = env.StartLambda(t, role, extra...)
	}
	return pool
}

// TryInvoke sends each payload to the next idle execution environment, and returns the responses in the order of payloads.
func (pool LambdaPool) TryInvoke(payloads ...[]byte) []Response {
	idle := make(chan *Lambda, len(pool))
	for _, l := range pool {
		idle <- l
	}
	responses := make([]Response, len(payloads))
	var invocations sync.WaitGroup
	for i, payload := range payloads {
		l := <-idle
		invocations.Go(func() {
			responses[i] = l.TryInvoke(payload)
			idle <- l
		})
	}
	invocations.Wait()
	return responses
}
