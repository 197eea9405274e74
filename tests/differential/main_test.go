// Package differential compares the drainer with a model of plain evictions, on randomly drawn workloads and causes.
// It runs the built function and command against a real API server, controller manager and scheduler.
// The package imports nothing from shared/, so the oracle cannot inherit a mistake from the product.
package differential

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var (
	drawCount     = flag.Int("draws", 100, "the number of draws, rounded up to a whole scenario")
	seed          = flag.Uint64("seed", 1, "the seed of the draws")
	replayIndex   = flag.Int("draw", -1, "the index of a draw to replay, together with the other draws on its node")
	scenarioLimit = flag.Int("scenarios", 20, "the maximum number of concurrent scenarios")
)

const (
	// setupLimit staggers the scenarios, so that their setup does not starve the drains that are running.
	setupLimit = 4
	// plainScenarioCount covers each kind of cause once.
	plainScenarioCount = 5
)

var env *testbed.Environment

func TestMain(m *testing.M) {
	testbed.RunMain(m, &env, testbed.Options{Controllers: true, HighThroughput: true, HeartbeatInterval: 15 * time.Second})
}

func TestDrainerIsNoWorseThanPlainEvictions(t *testing.T) {
	t.Parallel()
	firstIndex, scenarioCount := 0, (*drawCount+drawsPerScenario-1)/drawsPerScenario
	if *replayIndex >= 0 {
		firstIndex, scenarioCount = *replayIndex/drawsPerScenario, 1
	}
	concurrency := min(*scenarioLimit, scenarioCount)
	// Maintenance and rebalancing each drain at most a tenth of the nodes at a time. Idle nodes keep that limit out of reach.
	env.CreateFleet(t, 10*concurrency, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim())
	product := startDrainer(t, concurrency+2)
	var totals statistics

	runScenarios(t, "drainer", firstIndex, scenarioCount, func(s *scenario) {
		for i, h := range s.runDrain(product) {
			totals.addDraw(s.draws[i], h)
			assertNoViolations(s.t, drainerRules, s.draws[i], h)
		}
	})

	t.Logf("seed %d: %s", *seed, &totals)
}

// The model must be an upper bound on real plain evictions, and exact where their outcome does not depend on a race.
func TestModelMatchesPlainEvictions(t *testing.T) {
	t.Parallel()
	firstIndex := *drawCount/drawsPerScenario + 1 // OverrideStartup is keyed by the draw's index, which must be unique
	runScenarios(t, "plain", firstIndex, plainScenarioCount, func(s *scenario) {
		for i, h := range s.runDrain(plainEvictor{}) {
			d := s.draws[i]
			assertNoViolations(s.t, plainRules, d, h)
			expected, isBounded := predictPlainDowntime(d, h)
			if actual := measureDowntime(h); isBounded && d.Replicas == 1 && d.Toleration == toleratesNothing && actual != expected {
				s.t.Errorf("seed %d, draw %+v: the downtime was %d pod startups, expected %d\n%s", *seed, d, actual, expected, h)
			}
		}
	})
}

// runScenarios sets up count scenarios from firstIndex, and calls run for each in a concurrent subtest.
func runScenarios(t *testing.T, namespacePrefix string, firstIndex, count int, run func(*scenario)) {
	running, settingUp := make(chan struct{}, *scenarioLimit), make(chan struct{}, setupLimit)
	var subtests sync.WaitGroup
	for index := firstIndex; index < firstIndex+count; index++ {
		running <- struct{}{}
		settingUp <- struct{}{}
		subtests.Go(func() {
			endSetup := sync.OnceFunc(func() { <-settingUp })
			defer func() { <-running }()
			defer endSetup()
			draws := generateScenario(*seed, index)
			t.Run(fmt.Sprintf("%d-%s", index, draws[0].Cause.Kind), func(t *testing.T) {
				s := setUpScenario(t, fmt.Sprintf("%s-%d", namespacePrefix, index), draws)
				endSetup()
				run(s)
			})
		})
	}
	subtests.Wait()
}

func assertNoViolations(t *testing.T, rules []rule, d draw, h history) {
	t.Helper()
	violations := findViolations(rules, d, h)
	for _, violation := range violations {
		t.Errorf("draw %d violates %s: %s", d.Index, violation.rule, violation.message)
	}
	if len(violations) > 0 {
		t.Logf("replay with: make differential SEED=%d DRAW=%d\n%+v\n%s", *seed, d.Index, d, h)
	}
}

// statistics shows which behaviors a run exercised.
type statistics struct {
	mu                                                sync.Mutex
	drawCount, outageCount, avoidedCount, surgedCount int
}

func (s *statistics) addDraw(d draw, h history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drawCount++
	plainDowntime, _ := predictPlainDowntime(d, h)
	if _, hasOutage := h.findOutage(); hasOutage {
		s.outageCount++
	} else if plainDowntime > 0 {
		s.avoidedCount++
	}
	if slices.ContainsFunc(h.events, func(e podEvent) bool { return e.controllerKind == "Deployment" }) {
		s.surgedCount++
	}
}

func (s *statistics) String() string {
	return fmt.Sprintf("%d draws; %d surged, %d had an outage, %d avoided one that plain evictions can cause", s.drawCount, s.surgedCount, s.outageCount, s.avoidedCount)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
