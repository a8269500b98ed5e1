# Every target needs only Go, make and a C compiler; dist also needs tar, and
# verify-dist git and bash-completion.
# Pass flags to demo, run and bench like this: make run ARGS='--db fleet.db'

GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_VERSION)

# bench/ is a module of its own, so that its peers stay out of go.mod.
MODULES := $(dir $(wildcard go.mod bench/go.mod))

# SQLite is C. Without cgo it would build, and then fail at first use.
export CGO_ENABLED := 1

DIST = keepwatch-$(shell go env GOOS)-$(shell go env GOARCH)

.PHONY: build demo run test lint bench soak dist verify-dist

build:
	go build -o bin/keepwatch ./cmd/keepwatch

demo: build
	bin/keepwatch demo $(ARGS)

run: build
	bin/keepwatch serve $(ARGS)

test:
	go test -race -timeout 20m ./...

lint: $(GOLANGCI)
	for m in $(MODULES); do (cd $$m && $(GOLANGCI) run) || exit; done

# keepwatch beside its peers; it takes those of mosquitto and etcd that are installed.
bench: build
	go -C bench run . $(ARGS)

soak:
	KEEPWATCH_SOAK=3m go test -race -run Chaos -timeout 30m ./plugin

dist:
	rm -rf dist/$(DIST)
	go build -trimpath -ldflags=-s -o dist/$(DIST)/ ./cmd/keepwatch
	cp -R packaging/keepwatch.yaml packaging/keepwatch.service packaging/keepwatch.rules.yml README.md $(wildcard LICENSE CHANGELOG.md) docs dist/$(DIST)
	tar -C dist -czf dist/$(DIST).tar.gz $(DIST)

verify-dist: dist
	packaging/verify dist/$(DIST).tar.gz

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv $(@D)/golangci-lint $@
