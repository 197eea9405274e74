DRAWS ?= 2000
SEED ?= 1000

.PHONY: differential

differential: test-tools ## Compare the drainer with plain evictions on 2,000 random draws (DRAWS= and SEED= vary them; DRAW= replays one)
	go test -vet=off -count=1 -timeout 0 -v -run TestDrainer ./tests/differential -draws $(DRAWS) -seed $(SEED) $(if $(DRAW),-draw $(DRAW))
