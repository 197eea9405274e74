JOBS ?= 2

.PHONY: mutate

mutate: test-tools ## Disable each safety guard in turn, and check that its test fails (RUN= filters by the guard's name)
	go test -count=1 -run TestEveryMutationStillFits ./tests/mutate
	go test -count=1 -timeout 0 -v -parallel $(JOBS) -run 'TestEveryMutationIsDetected/($(value RUN))' ./tests/mutate -mutate
