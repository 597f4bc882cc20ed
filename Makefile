# Every target installs what it lacks, into .tools/ where it can.

# The tests run on ENVOY_VERSIONS. ENVOY_VERSION picks one of them; ENVOY names a binary of your own.
ENVOY_VERSIONS := $(or $(ENVOY_VERSION),$(if $(ENVOY),own,1.40.2 1.36.4 1.39.3))
# What the stand-ins for Istio and Envoy Gateway run, and the wiring that they depend on.
PLATFORM_TESTS := $(wildcard $(patsubst %,tests/e2e/test_%.py,platform* rollouts sidecar_ports istio_continue relay_updates smoke))

CARGO := scripts/cargo
DOC := RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --no-deps
VENV := .tools/venv/bin
PYTEST := MAKEFLAGS= $(VENV)/pytest --durations=25
ON_FIRST_ENVOY := ENVOY_VERSION=$(firstword $(ENVOY_VERSIONS))
WASM := --lib --no-default-features --target wasm32-unknown-unknown
PEERS := --package bench-peers --target wasm32-unknown-unknown
FUZZ := .tools/cargo-fuzz/bin/cargo-fuzz
FUZZ_PACKAGE := fuzz/.package
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/targets/*.rs)))
FUZZ_SECONDS ?= 300

.PHONY: help build command run dist generated quick test test-rust test-smoke test-e2e e2e-each-version e2e-slow test-upgrade test-mesh faults bench soak fuzz lint clean venv clients

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

# Envoy's own work evicts the module from the caches between callbacks, so each call costs a cache miss and
# few loops run long. The 1.2 MB that the module may have therefore go to inlining, and none to unrolling.
# SIMD is for SHA-256.
build: ## Build the module, dist/onceward.wasm
	$(CARGO) rustc --locked --release $(WASM) --crate-type cdylib \
		--config 'target.wasm32-unknown-unknown.rustflags = ["-C", "target-feature=+simd128"]' -- \
		-C llvm-args=-inline-threshold=120 -C llvm-args=-inlinehint-threshold=250 \
		-C no-vectorize-loops -C llvm-args=-unroll-threshold=0 -C llvm-args=-unroll-runtime=false
	mkdir -p dist
	scripts/shrink-module "$${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/release/onceward.wasm" dist/onceward.wasm

command: ## Build the command, dist/onceward
	$(CARGO) build --locked --profile command --bin onceward
	mkdir -p dist
	install "$${CARGO_TARGET_DIR:-target}/command/onceward" dist/

run: build command ## Try it in Envoy. Takes CONFIG, UPSTREAM, STORE=redis, PORT, ADMIN_PORT and OPERATOR_PORT
	@envoy=$$(scripts/install-envoy) && exec python3 scripts/run.py \
		--envoy "$$envoy" --command dist/onceward --module dist/onceward.wasm \
		$(if $(CONFIG),--config "$(CONFIG)") $(if $(UPSTREAM),--upstream "$(UPSTREAM)") \
		$(if $(STORE),--store "$(STORE)") $(if $(PORT),--port "$(PORT)") \
		$(if $(ADMIN_PORT),--admin-port "$(ADMIN_PORT)") $(if $(OPERATOR_PORT),--operator-port "$(OPERATOR_PORT)")

dist: build command ## Pack the release archive and the OCI image into dist/
	python3 scripts/dist.py --module dist/onceward.wasm --output dist --command dist/onceward

generated: ## Rewrite the files under envoy/ that the command generates
	REWRITE=1 $(CARGO) test --locked --test cli generated

quick: lint test-rust test-smoke ## Run lint, test-rust and test-smoke: the check after each edit

test: test-rust test-e2e ## Run every test but those of test-upgrade and test-mesh

test-rust: ## Run the unit tests and the simulator
	scripts/install-tools redis-server
	$(CARGO) test --locked

# The module stays under target/, so that dist/ holds only the release build.
test-smoke: venv ## Run a few requests through real Envoy, on a module that builds quickly
	scripts/install-tools redis-server
	$(CARGO) rustc --locked --profile quick $(WASM) --crate-type cdylib
	ONCEWARD_WASM="$${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/quick/onceward.wasm" \
		$(VENV)/pytest tests/e2e/test_smoke.py

# The slow tests use the time in which the others wait. The load tests come last, with the cores to themselves.
test-e2e: build command venv clients ## Run the end-to-end tests in real Envoy
	scripts/install-tools wrk redis-server skopeo docker-registry h2load=nghttp2-client curl openssl javac=default-jdk-headless
	scripts/install-promtool
	scripts/install-promtool prometheus
	scripts/unpack-tool nginx
	$(MAKE) --no-print-directory --jobs 2 e2e-each-version e2e-slow
	$(ON_FIRST_ENVOY) $(PYTEST) -s -m load

# To keep the whole within CI's time, only the first version runs everything. The second runs each file on one store.
# The third, which Envoy Gateway ships, runs the platforms' tests in that way.
e2e-each-version:
	set -e; for version in $(ENVOY_VERSIONS); do \
		case $$version in \
			$(firstword $(ENVOY_VERSIONS))) part= ;; \
			"$(word 2,$(ENVOY_VERSIONS))") part=--one-store ;; \
			*) part="--one-store $(PLATFORM_TESTS)" ;; \
		esac; \
		ENVOY_VERSION=$$version $(PYTEST) -n 3 -m 'not load and not slow' $$part; \
	done

e2e-slow:
	$(ON_FIRST_ENVOY) $(PYTEST) -m slow

test-upgrade: build command venv ## Run the last release, built from git history, beside today's module
	scripts/install-tools redis-server
	scripts/check-release-callers
	$(ON_FIRST_ENVOY) $(PYTEST) tests/upgrade

# Each run has namespaces of its own. So it can reach nothing but loopback, and none of its processes outlives it.
test-mesh: dist venv ## Run under real control planes. Takes ISTIO and ENVOY_GATEWAY, the directories of their programs
	$(if $(ISTIO)$(ENVOY_GATEWAY),,$(error Give ISTIO=DIR, ENVOY_GATEWAY=DIR or both: docs/contributing.md says what they hold))
	scripts/install-tools redis-server skopeo docker-registry curl openssl bwrap=bubblewrap ip=iproute2 iptables
	set -e; kubernetes=$$(scripts/install-kubernetes); \
	for plane in $(if $(ISTIO),"--istio=$(ISTIO)") $(if $(ENVOY_GATEWAY),"--envoy-gateway=$(ENVOY_GATEWAY)"); do \
		envoy=$$(PYTHONPATH=tests:tests/e2e $(VENV)/python -m mesh.releases "$$plane"); \
		PATH="$$kubernetes:$$PATH:/usr/sbin" ENVOY="$$envoy" \
			unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
			$(VENV)/pytest tests/mesh "$$plane" --timeout 600 $(ARGS); \
	done

faults: build command venv ## Run a million keyed operations while Envoys and Redis fail. Takes FAULT_OPERATIONS
	scripts/install-tools redis-server
	FAULT_OPERATIONS=$${FAULT_OPERATIONS:-1000000} $(VENV)/pytest -s tests/e2e/test_redis_faults.py

bench: build command venv ## Measure the module beside its peers; ARGS=--help lists the options
	scripts/install-tools wrk redis-server time
	$(CARGO) build --locked --release $(PEERS)
	cp "$${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/release/bench_peers.wasm" dist/bench-peers.wasm
	PYTHONPATH=tests/e2e exec $(VENV)/python -m bench $(ARGS)

soak: build venv ## Run ten minutes of mixed traffic; ARGS=--help lists the options
	scripts/install-tools wrk redis-server
	PYTHONPATH=tests/e2e exec $(VENV)/python -m bench.soak $(ARGS)

# The parsers have no unsafe code, so they need no sanitizer, and so no nightly Rust. The examples are seeds.
fuzz: ## Fuzz each parser for five minutes. Takes FUZZ_TARGETS and FUZZ_SECONDS
	scripts/install-tools c++=g++
	test -x $(FUZZ) || $(CARGO) install --locked --debug --root .tools/cargo-fuzz cargo-fuzz@0.13.2
	set -e; for target in $(FUZZ_TARGETS); do \
		mkdir -p $(FUZZ_PACKAGE)/corpus/$$target; \
		$(FUZZ) run --fuzz-dir $(FUZZ_PACKAGE) --sanitizer none --debug-assertions --release \
			--codegen-units 16 $$target $(FUZZ_PACKAGE)/corpus/$$target envoy/examples -- \
			-dict=fuzz/words.dict -max_len=16384 -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1; \
	done

# The private items are documented for wasm32, since a native build leaves out src/host.
lint: venv ## Check formatting, lints, types and the API docs
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked $(WASM) -- -D warnings
	$(CARGO) clippy --locked $(PEERS) -- -D warnings
	$(CARGO) fmt --manifest-path $(FUZZ_PACKAGE)/Cargo.toml --check
	$(CARGO) clippy --manifest-path $(FUZZ_PACKAGE)/Cargo.toml --no-default-features -- -D warnings
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	git grep -lE '^#!.*\b(ba)?sh$$' -- ':!*.md' | xargs $(VENV)/shellcheck --external-sources
	$(DOC) --lib
	$(DOC) $(WASM) --document-private-items

clean: ## Remove build products and installed tools
	rm -rf .tools dist target

venv:
	@scripts/install-venv

# The clients that the end-to-end tests run, besides those in requirements.txt.
clients:
	$(CARGO) build --locked --example paced_sender
	scripts/install-tools node=nodejs npm
	npm install --silent --ignore-scripts --prefix .tools/node --save-exact ratelimit-header-parser@0.2.1 express@5.1.0 express-rate-limit@8.1.0 \
		@octokit/core@7.0.8 @octokit/plugin-throttling@11.0.5
