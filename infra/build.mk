# Lambda binaries, their zips, and the release. One commit and one Go version give the same bytes on any machine.

# SAM runs the checkout's Makefile in a copy that has no .git, so git must run in the Makefile's directory.
CHECKOUT := $(dir $(firstword $(MAKEFILE_LIST)))

# Every directory of functions/ is a Lambda function, except the command's.
FUNCTIONS := $(filter-out nodemedic,$(notdir $(wildcard $(CHECKOUT)functions/*)))
DIST ?= dist

# The newest version in the changelog, such as 0.2.0. Any tree but the one with its tag gets a suffix, such as
# 0.2.0-g1a2b3c4d5e6f or 0.2.0-g1a2b3c4d5e6f-dirty, so that a release's files are never overwritten by other code.
NEWEST := $(shell awk '$$1 == "\043\043" && $$2 ~ /^[0-9]/ { print $$2; exit }' '$(CHECKOUT)CHANGELOG.md')
DESCRIBE = $(shell git -C '$(CHECKOUT)' describe --dirty $(1) 2>/dev/null)
TAGGED = $(filter v$(NEWEST),$(call DESCRIBE,--tags --match v$(NEWEST)))
COMMIT = $(addprefix g,$(call DESCRIBE,--always --abbrev=12 --exclude '*'))
VERSION ?= $(NEWEST)$(if $(TAGGED),,-$(or $(COMMIT),dev))

LDFLAGS = -s -w -X github.com/nodemedic/nodemedic/shared/util/version.Version=$(VERSION)
LAMBDA_BUILD = CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -trimpath -buildvcs=false -tags lambda.norpc -ldflags '$(LDFLAGS)'

.PHONY: build package install release FORCE

build: $(FUNCTIONS:%=$(DIST)/%/bootstrap) ## Build the Lambda binaries (linux/arm64) into dist/

package: $(FUNCTIONS:%=$(DIST)/%.zip) ## Zip them for the OpenTofu module: dist/<function>.zip

install: ## Install the nodemedic command where `go install` puts programs (GOBIN= overrides the directory)
	go install -ldflags '$(LDFLAGS)' ./functions/nodemedic

# Always run go build: its cache tracks the dependencies, and make does not.
$(DIST)/%/bootstrap: FORCE
	$(LAMBDA_BUILD) -o $@ ./functions/$*

# build-lambda-zip stores no time or owner.
$(DIST)/%.zip: $(DIST)/%/bootstrap
	go run github.com/aws/aws-lambda-go/cmd/build-lambda-zip -o $@ $<

# `sam build` calls build-<logical id>, and a function's logical id is its name with a capital letter.
build-%: FORCE
	$(if $(ARTIFACTS_DIR),,$(error $@ is for `sam build`, which sets ARTIFACTS_DIR; use `make build`))
	$(LAMBDA_BUILD) -o '$(ARTIFACTS_DIR)/bootstrap' ./functions/$(shell echo $* | tr A-Z a-z)

RELEASE_PACKAGES := goreleaser=2.11.2 syft=1.44.0
GORELEASER := $(TOOLS)/release/bin/goreleaser
KUBECTL := $(or $(KUBEBUILDER_ASSETS),$(TOOLS)/kubernetes/bin)/kubectl
# Every file of a release has the version in its name, so that all releases can share one directory or S3 prefix.
RELEASE_NAME = nodemedic_$(VERSION)
RELEASE = $(DIST)/release/$(RELEASE_NAME)

$(GORELEASER):
	$(call conda-install,release,$(RELEASE_PACKAGES))

# GoReleaser adds the command's archives, the SBOM and the checksums. As a snapshot it publishes nothing.
release: package $(GORELEASER) $(firstword $(KUBERNETES)) ## Build a release's files into dist/release (VERSION= names it)
	$(if $(filter-out dist,$(DIST)),$(error .goreleaser.yaml reads dist, so DIST cannot be changed for a release))
	rm -rf $(DIST)/release && mkdir $(DIST)/release
	for function in $(FUNCTIONS); do cp $(DIST)/$$function.zip $(RELEASE)_$$function.zip || exit; done
	awk -v release=$(RELEASE_NAME) -f infra/release/template.awk template.yaml >$(RELEASE)_template.yaml
	$(KUBECTL) kustomize infra/kubernetes >$(RELEASE)_kubernetes.yaml
	cp infra/kubernetes/strict.yaml $(RELEASE)_kubernetes_strict.yaml
	PATH="$(dir $(GORELEASER)):$$PATH" VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' goreleaser release --snapshot --clean
	mv $(DIST)/goreleaser/$(RELEASE_NAME)_* $(DIST)/release
	@ls $(DIST)/release/*
