// The nodemedic command diagnoses and repairs the nodes of an EKS cluster, and replays events.
// It contains no repair logic: it builds the functions' requests, and runs them locally or in Lambda.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
)

// exitCode is an error whose cause has already been printed, and which only sets the process's exit code.
type exitCode int

const (
	exitFindings   exitCode = 1
	exitFailure    exitCode = 2
	exitBrokenPipe exitCode = 128 + exitCode(syscall.SIGPIPE) // what a shell reports for a process that SIGPIPE terminated
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func main() {
	discardSIGPIPE()
	err := newRootCommand().ExecuteContext(newSignalContext())
	code, isReported := errors.AsType[exitCode](err)
	switch {
	case err == nil || isReported:
	case isBrokenStdout(err):
		code = exitBrokenPipe
	default:
		code = exitFailure
		printMessage("error: ", err.Error())
	}
	os.Exit(int(code))
}

// printMessage writes progress, a hint or an error to standard error.
func printMessage(prefix, text string) {
	fmt.Fprintln(os.Stderr, strings.Join(printer.WrapText(prefix, text, getTerminalWidth(os.Stderr)), "\n"))
}
