# Packages, programs for other systems, and the checks of both and of deploy/.
# None of these is part of `make test`. See docs/hosts.md.

NFPM_VERSION := v2.47.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
DIST := build/dist
PLATFORMS ?= linux-arm64 darwin-arm64 darwin-amd64

KUBERNETES_VALIDATE := $(TOOLS)/kubernetes-validate/bin/kubernetes-validate

.PHONY: package cross test-package manifests check-deploy

package: build $(NFPM)
	deploy/package/build.sh $(NFPM) "$(VERSION)" $(DIST)

cross: $(PLATFORMS:%=$(DIST)/%/rekindle)

test-package: package
	loadtest/packaging/test.sh $(DIST)

# The manifests for `kubectl apply -k` are made from the chart.
manifests:
	deploy/kubernetes/render.sh deploy/kubernetes

check-deploy: $(KUBERNETES_VALIDATE)
	loadtest/packaging/check-deploy.sh $(KUBERNETES_VALIDATE)

$(DIST)/%/rekindle: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) \
		$(GO_BUILD) -buildvcs=false -ldflags='-X main.version=$(VERSION)' -o $@ ./cmd/rekindle

$(TOOLS)/nfpm-%/nfpm:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/$(@D)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*

$(KUBERNETES_VALIDATE):
	python3 -m venv --clear $(TOOLS)/kubernetes-validate
	$(@D)/python -m pip install --quiet kubernetes-validate==1.37.0
