HISTORIES ?= 10000
SEED ?= 1000
FUZZTIME ?= 30s

.PHONY: soak fuzz

soak: test-tools ## Simulate 10,000 histories (HISTORIES= and SEED= vary it)
	go test -count=1 -timeout 0 -v -run TestSimulated ./tests/proof -histories $(HISTORIES) -seed $(SEED)

fuzz: ## Fuzz the payload decoder, the providerID parser and the replay-file reader (FUZZTIME= each)
	go test -run '^$$' -fuzz FuzzDecode -fuzztime $(FUZZTIME) ./shared/job/event
	go test -run '^$$' -fuzz FuzzParseProviderID -fuzztime $(FUZZTIME) ./shared/cluster/instance
	go test -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME) ./shared/admin/eventfile
