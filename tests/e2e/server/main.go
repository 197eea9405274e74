//go:build e2e

// Command server is the only program in the container image of the end-to-end tests. It answers each HTTP request with
// the name of its node, and exits on SIGTERM without draining its connections. Without -port it only waits for SIGTERM,
// so that it also serves as the pod sandbox image.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	port := flag.Int("port", 0, "TCP port to listen on; 0 disables the server")
	startupDelay := flag.Duration("startup-delay", 0, "time before the server listens")
	ignoreSIGTERM := flag.Bool("ignore-sigterm", false, "keep running after SIGTERM")
	exitCode := flag.Int("exit-code", 0, "exit code after SIGTERM")
	flag.Parse()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	if *port != 0 {
		time.AfterFunc(*startupDelay, func() { log.Fatal(http.ListenAndServe(fmt.Sprint(":", *port), http.HandlerFunc(writeNodeName))) })
	}
	<-signals
	// The kubelet copies this file into the container's status, as the termination message.
	if err := os.WriteFile("/dev/termination-log", []byte(time.Now().Format(time.RFC3339Nano)), 0o600); err != nil {
		log.Print(err)
	}
	for *ignoreSIGTERM {
		<-signals
	}
	os.Exit(*exitCode)
}

func writeNodeName(response http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(response, os.Getenv("NODE_NAME"))
}
