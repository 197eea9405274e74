E2E_PACKAGES := containerd runc containernetworking-plugins nftables iproute2
E2E_ROOT := $(TOOLS)/e2e
# apt with its own package lists and cache, so that it writes nothing outside $(E2E_ROOT).
E2E_APT := apt-get --quiet=2 -o Dir::State::Lists=$(E2E_ROOT)/apt/lists -o Dir::Cache=$(E2E_ROOT)/apt \
	-o Debug::NoLocking=true -o APT::Sandbox::User=root

.PHONY: e2e-tools test-e2e

# Without root the tests skip. Without apt, install the programs with the system's package manager.
e2e-tools: test-tools $(if $(shell test "$$(id -u)" = 0 && command -v apt-get),$(E2E_ROOT)/unpacked) ## Unpack containerd, runc, the CNI plugins, nft and ip into .tools

# conda-forge has neither containerd nor nftables. apt downloads the packages and the dependencies that are not installed.
$(E2E_ROOT)/unpacked:
	mkdir -p $(E2E_ROOT)/apt/lists/partial $(E2E_ROOT)/apt/archives/partial
	$(E2E_APT) update
	$(E2E_APT) install --download-only --no-install-recommends $(E2E_PACKAGES)
	find $(E2E_ROOT)/apt/archives -name '*.deb' | xargs -I PACKAGE dpkg-deb --extract PACKAGE $(E2E_ROOT)
	rm -rf $(E2E_ROOT)/apt
	touch $@

# The parallel tests mostly wait for timers, so more run at once than there are cores.
test-e2e: test-tools ## Test against real kubelets, containerd and kube-proxy (needs Linux, root and `make e2e-tools`)
	go list -deps -test -tags e2e ./tests/e2e/... ./functions/... >/dev/null # modules cannot be fetched in the namespaces
	$(GO_TEST) -tags e2e -parallel 16 -v ./tests/e2e
