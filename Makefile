# The tools come from .tools, or from the folder that PLIMSOLL_TOOLS names.
TOOLS := $(abspath $(or $(PLIMSOLL_TOOLS),.tools/bin))
WITH_TOOLS := PATH="$(TOOLS):$$PATH"
CARGO := $(WITH_TOOLS) cargo

# The end-to-end tests mostly wait, so more of them run at once than there are cores.
E2E_THREADS ?= 6
SEEDS ?= 0..200
SOAK_STORIES = $(or $(STORIES),0..1000000)

.PHONY: help servers tools lint unit e2e test generate image conformance demo dev screenshots simulate soak bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' Makefile

servers:
	@scripts/tools.sh --no-browser

tools: ## Install the pinned test tools into .tools
	@scripts/tools.sh

lint: servers ## Check formatting, clippy, the shell scripts and the workflow
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(WITH_TOOLS) shellcheck .ci/run scripts/*.sh
	$(WITH_TOOLS) actionlint .github/workflows/*.yml

unit: servers ## Run the unit tests; ONLY=word picks some
	$(CARGO) test --workspace --lib -- $(ONLY)

# A story's backtrace shows only the runtime, and pushes its message out of a log's tail.
e2e: tools ## Run the end-to-end tests; ONLY=word picks some
	RUST_BACKTRACE=0 $(CARGO) test --workspace --test e2e -- --test-threads=$(E2E_THREADS) $(ONLY)

test: lint unit e2e ## Run all three

generate: ## Rewrite crds/ and the table in docs/errors.md
	scripts/generate.sh

image: servers ## Write the image to target/plimsoll-image.tar, with no container engine
	$(CARGO) build --release --locked --bin plimsoll
	$(WITH_TOOLS) scripts/image.sh target/release/plimsoll target/plimsoll-image.tar

conformance: servers ## Compare the binary that `make test` built with recordings of stock Fleet
	$(WITH_TOOLS) scripts/conformance.sh

demo: servers ## Watch pushes deploy, fail, get a commit status and be rolled back, on a private cluster
	$(CARGO) build --bin plimsoll --example demo
	$(CARGO) run --quiet --example demo

dev: servers ## Leave that cluster, its git server and the web page running until Ctrl-C
	$(CARGO) build --bin plimsoll --example demo
	$(CARGO) run --quiet --example demo -- --dev

screenshots: tools ## Picture every screen of the web page, in target/screenshots
	$(CARGO) build --bin plimsoll --example screenshots
	$(CARGO) run --quiet --example screenshots -- target/screenshots

simulate: servers ## Play a million stories through the plans, optimised; STORIES=17..18 repeats one
	STORIES=$(SOAK_STORIES) $(CARGO) test --workspace --lib --config profile.dev.package.plimsoll.opt-level=2 \
		--config profile.dev.package.plimsoll.debug-assertions=false -- simulation::

soak: tools simulate ## Run that, and then the fault suite for long; SEEDS=0..200
	SEEDS=$(SEEDS) $(CARGO) test --workspace --test e2e -- --nocapture soak::
	$(CARGO) test --workspace --test e2e -- --nocapture --ignored

bench: servers ## Measure a release build; BENCH=--help lists the options
	$(CARGO) build --release --bin plimsoll --example bench
	$(CARGO) run --quiet --release --example bench -- $(BENCH)
