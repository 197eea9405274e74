# Other targets come from infra/build.mk and tests/*/*.mk. A "## text" after a target lists it in the help.
.DEFAULT_GOAL := help

TOOLS ?= .tools
override TOOLS := $(abspath $(TOOLS))
PKG ?= ./...
RUN ?=
RACE ?= -race
COUNT ?= 1
PARALLEL_PACKAGES ?= 5
TAGS := deploy,bench,peers,e2e

KUBERNETES_VERSION := 1.34.3
ETCD_VERSION := v3.6.17
GOLANGCI_LINT_VERSION := v2.16.0
RIE_VERSION := v0.0.0-20261030222936-bef5c4ba774d

# One set of flags for every target, so that they share compiled packages.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(GOFLAGS)) -trimpath
export AWS_EC2_METADATA_DISABLED := true
export NODEMEDIC_TOOLS := $(TOOLS)

# Tests and lint use the same build flags, since each additional set recompiles the AWS SDK, which takes minutes.
CGO_FOR_RACE := CGO_ENABLED=$(if $(RACE),1,0)
GO_TEST := NODEMEDIC_USAGE_DIR=$(TOOLS)/usage $(CGO_FOR_RACE) go test $(RACE) -vet=off -count=$(COUNT) -timeout $$((30 * $(COUNT)))m $(if $(RUN),-run '$(value RUN)')

CONDA ?= $(firstword $(foreach program,micromamba mamba conda,$(shell command -v $(program))))

# $(call conda-install,NAME,PACKAGES) installs conda-forge packages into $(TOOLS)/NAME.
conda-install = $(or $(CONDA),$(error $(2): install micromamba, mamba or conda first)) \
	create --yes --quiet --prefix $(TOOLS)/$(1) --override-channels --channel conda-forge $(2)

KUBERNETES := $(if $(KUBEBUILDER_ASSETS),,$(TOOLS)/kubernetes/bin/kube-apiserver $(TOOLS)/kubernetes/bin/etcd)
GOLANGCI_LINT := $(TOOLS)/bin/golangci-lint
RIE := $(TOOLS)/bin/aws-lambda-rie

.PHONY: help tools test-tools test test-unit lint demo clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-zA-Z0-9_-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: test-tools $(GOLANGCI_LINT) ## Install Kubernetes, the Lambda emulator and the linter into .tools

test-tools: $(KUBERNETES) $(RIE)

$(TOOLS)/kubernetes/bin/kube-apiserver:
ifneq ($(CONDA),)
	$(call conda-install,kubernetes,kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION))
else
	@echo "No micromamba, mamba or conda: using setup-envtest. It has no controller manager, so tests that need one will skip."
	mkdir -p $(@D)
	assets=$$(go run sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.25 use $(basename $(KUBERNETES_VERSION)).x --print path) \
		&& cp "$$assets"/kube* $(@D)
endif

# conda-forge has only etcd 3.4.16, with which the API server cannot answer a current list from its cache, as EKS's does.
# etcd's module has replace lines, so `go install` refuses it.
$(TOOLS)/kubernetes/bin/etcd: | $(TOOLS)/kubernetes/bin/kube-apiserver
	mkdir -p $(TOOLS)/etcd
	cd $(TOOLS)/etcd && echo 'module etcd' >go.mod && go get go.etcd.io/etcd/server/v3@$(ETCD_VERSION) \
		&& go build -buildvcs=false -o $@ go.etcd.io/etcd/server/v3

# The linter must be built with a Go as new as go.mod's, and conda-forge's is not.
$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(RIE):
	GOBIN=$(@D) go install github.com/aws/aws-lambda-runtime-interface-emulator/cmd/aws-lambda-rie@$(RIE_VERSION)

test: test-tools ## Run the tests (PKG= and RUN= narrow them; COUNT= repeats them; RACE= turns the race detector off)
	rm -rf $(TOOLS)/usage
	$(GO_TEST) -p $(PARALLEL_PACKAGES) $(PKG)

test-unit: ## Run the tests that need no control plane, in seconds
	go test -vet=off $(if $(RUN),-run '$(value RUN)') ./shared/... ./functions/...

lint: $(GOLANGCI_LINT) ## Run golangci-lint and go vet
	$(CGO_FOR_RACE) GOFLAGS="$(GOFLAGS) $(RACE)" $(GOLANGCI_LINT) run $(PKG)
	$(CGO_FOR_RACE) go vet $(RACE) -tags $(TAGS) $(PKG)

demo: test-tools ## Break a local cluster and repair it; needs no AWS account (KEEP=1 leaves it up)
	@echo "Compiling the demo; the first time takes a few minutes..."
	@go build -o $(TOOLS)/bin/demo ./tests/demo
	@$(TOOLS)/bin/demo $(if $(KEEP),-keep)

clean: ## Remove build output; the tools stay
	rm -rf dist .aws-sam $(TOOLS)/usage

-include infra/build.mk $(wildcard tests/*/*.mk)
