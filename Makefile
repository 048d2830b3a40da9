# Every target sets up what it needs, given Python 3.11 and make. The cluster also needs root on Debian.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory

PYTHON ?= python3
export PYTHON
UV := .venv/uv/bin/uv
TOOLS = PATH="$$(hack/install tools)/bin:$$PATH"

# The oldest and the newest XGBoost that we support, each on its own Python.
OLDEST := .venv/oldest/bin
NEWEST := .venv/newest/bin
GPU := .venv/gpu/bin
# The XGBoost that KServe ships, which must predict the same with our models. It runs on the oldest Python.
SERVING := .venv/serving
# Tests compare our figures with scikit-learn's. It lies apart, since XGBoost imports it wherever it finds it.
REFERENCE := .venv/reference
# All of MLflow, for real tracking and model servers. It has pins of its own, and lacks our package.
MLFLOW := .venv/mlflow

REGISTRY ?=
TAG ?= $(shell sed -n 's/^appVersion: //p' charts/xgboost-operator/Chart.yaml)
DOCKER ?= docker
FLAVORS ?= cpu gpu gpu-cuda12 federated
TESTS ?= tests/cluster

.PHONY: help demo check test lint test-unit test-local test-cluster cluster-demo deploy retest cluster-down \
	images generate constraints bench bench-tuning bench-preemption test-gpu bytecode servers

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 18

demo: $(NEWEST)/.ready ## Train examples/flights.yaml on two local workers
	$(NEWEST)/xgbjob run examples/flights.yaml

check: $(NEWEST)/.ready ## Run the linters and the unit tier
	@$(MAKE) --jobs 2 --output-sync lint test-unit

# The cluster tier mostly waits for pods, so the others run beside it. It takes longest, so they give way.
test: ## Run the linters and all three tiers of tests
	@$(MAKE) --jobs 3 --output-sync=line servers lint bytecode $(SERVING)/.ready $(REFERENCE)/.ready $(MLFLOW)/.ready
	@$(MAKE) --jobs 2 --keep-going --output-sync=line test-cluster test-local NICE="nice -n 7"

lint: $(NEWEST)/.ready ## Run ruff, mypy and import-linter
	$(NEWEST)/ruff check
	$(NEWEST)/ruff format --check
	$(NEWEST)/mypy
	$(NEWEST)/lint-imports --no-logo

test-unit: $(NEWEST)/.ready ## Run the unit tier
	$(NICE) $(NEWEST)/pytest -q -n auto --dist worksteal tests/unit

# Runtime tests that are not about XGBoost's behaviour run on one release only.
OLDEST_ONLY := installed launcher run
NEWEST_ONLY := azure data_imports elastic final_save findings functions host input_folders kept_logs model_server nccl \
	own_metrics process promotion sagemaker saving scaling scripts serving spot storage terminal tracking tuning uploads windows
without = $(1:%=--ignore tests/runtime/test_%.py)
# Runtime tests often wait, so one more of them than there are cores runs at a time.
RUNTIME = -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 6 --dist worksteal tests/runtime

test-local: bytecode servers test-unit $(SERVING)/.ready $(REFERENCE)/.ready $(MLFLOW)/.ready ## Run the unit tier, and the runtime tier on both XGBoosts
	PATH="$$(hack/install azurite)/bin:$$PATH"; $(TOOLS) $(NICE) $(NEWEST)/pytest $(RUNTIME) $(call without,$(OLDEST_ONLY))
	@# Federated jobs run on the oldest XGBoost, so their unit tests run there too.
	$(TOOLS) $(NICE) $(OLDEST)/pytest $(RUNTIME) $(call without,$(NEWEST_ONLY)) tests/unit/federated

test-cluster: bytecode $(MLFLOW)/.ready ## Run the cluster tier, on a throwaway cluster
	hack/test-cluster $(NEWEST)/pytest -q -rfEs $(TESTS)

cluster-demo: ## Start a local cluster, install the chart, and watch the example train
	@hack/cluster run true 2>/dev/null || hack/cluster up
	hack/cluster deploy
	hack/cluster run kubectl delete --ignore-not-found --cascade=foreground -f examples/flights.yaml
	hack/cluster run kubectl apply -f examples/flights.yaml
	@hack/cluster run hack/watch-job flights
	@echo "The cluster is still up: try 'hack/cluster run kubectl describe xgbjob flights', then 'make cluster-down'."

deploy: ## Rebuild the images and upgrade the chart on the running local cluster
	hack/cluster deploy

retest: bytecode $(MLFLOW)/.ready ## Run TESTS on the running local cluster, and leave it up
	hack/cluster run $(NEWEST)/pytest $(TESTS)

cluster-down: ## Stop the local cluster
	hack/cluster down

image = $(REGISTRY)/xgbjob-$(1):$(TAG)
define publish
	$(DOCKER) build -t $(call image,$(1)) $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) $(2) .
	$(DOCKER) push $(call image,$(1))

endef

images: ## Build the images and push them to REGISTRY
	$(if $(REGISTRY),,$(error Say where to push, as in: make images REGISTRY=registry.example.com/ml))
	$(call publish,operator,-f operator/Dockerfile)
	$(foreach flavor,$(FLAVORS),$(call publish,$(subst -cpu,,worker-$(flavor)),-f worker/Dockerfile --build-arg FLAVOR=$(flavor)))

generate: $(NEWEST)/.ready ## Write the CRD and docs/reference.md from the models
	$(NEWEST)/python -m hack.generate

constraints: | $(UV) ## Pin what pyproject.toml and the GPU images newly need; with UPGRADE=1, renew every pin
	$(UV) pip compile -q pyproject.toml -o constraints.txt --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make constraints" $(if $(UPGRADE),--upgrade) \
		--extra mlflow --group={setup,test,lint,scripts,bench} --no-emit-package={xgboost,nvidia-nccl-cu12,nvidia-nccl-cu13}
	@# CUDA 12 and 13 need different releases of the same packages, so each GPU image has pins of its own.
	for flavor in worker/requirements/gpu{,-cuda12}; do \
		$(UV) pip compile -q $$flavor.in -c constraints.txt -o $$flavor.txt --python-version 3.12 --no-annotate \
			--python-platform x86_64-manylinux_2_36 --custom-compile-command "make constraints" $(if $(UPGRADE),--upgrade); \
	done
	@# All of MLflow takes no pyarrow as new as ours.
	$(UV) pip compile -q tests/requirements/mlflow.in -o tests/requirements/mlflow.txt --universal --python-version 3.12 \
		--no-annotate --no-emit-package=nvidia-nccl-cu{12,13} --custom-compile-command "make constraints" $(if $(UPGRADE),--upgrade)

bench: $(NEWEST)/.ready ## Measure us against bare XGBoost and Dask; ARGS go to the benchmarks
	@$(call install,$(NEWEST),$(CPU_ONLY) --group bench)
	$(TOOLS) $(NEWEST)/python -m benchmarks $(ARGS)

bench-tuning: $(NEWEST)/.ready ## Measure a search against an Optuna loop and a job for each trial, and its gain on real data
	@$(call install,$(NEWEST),$(CPU_ONLY) --group bench)
	$(NEWEST)/python -m benchmarks.tuning $(ARGS)
	$(NEWEST)/python -m benchmarks.tuning_gain

bench-preemption: $(NEWEST)/.ready ## Replay preemptions against us, a whole-job restart and Ray Train (needs root)
	@$(call install,$(NEWEST),$(CPU_ONLY) --group bench)
	@$(NEWEST)/python -m compileall -q api client worker
	$(NEWEST)/python -m benchmarks.preemption $(ARGS)

test-gpu: $(GPU)/.ready ## Run the GPU tests and benchmark, on a machine that has one
	$(GPU)/pytest -q tests/gpu
	$(GPU)/python -m benchmarks.gpu

# The runtime tier's test of a cut network needs ip and iptables, which come with the node.
servers:
	@if hack/cluster check 2>/dev/null; then hack/install node; fi
	@hack/install azurite >/dev/null

# Tests start Python hundreds of times. Under PYTHONDONTWRITEBYTECODE, each would compile our code again.
bytecode: $(OLDEST)/.ready $(NEWEST)/.ready
	@for bin in $(^D); do $$bin/python -m compileall -q api client operator worker; done

# XGBoost needs NCCL only on GPUs, and it is the largest download by far.
CPU_ONLY := --excludes <(printf 'nvidia-nccl-cu%s\n' 12 13)
install = $(UV) pip install -q --python $(1)/python --compile-bytecode -c constraints.txt $(2)

$(UV):
	@$(PYTHON) -m venv .venv/uv
	@.venv/uv/bin/pip install -qq -c constraints.txt uv

$(OLDEST)/.ready: pyproject.toml constraints.txt Makefile | $(UV)
	@echo "Setting up $(dir $(@D))"
	@$(UV) venv -q --allow-existing --python .venv/uv/bin/python $(dir $(@D))
	@$(call install,$(@D),$(CPU_ONLY) -e . xgboost==3.2.0 --group test)
	@touch $@

$(NEWEST)/.ready: pyproject.toml constraints.txt Makefile worker/requirements/cpu.txt | $(UV)
	@echo "Setting up $(dir $(@D))"
	@$(UV) venv -q --allow-existing --python "$$(hack/install python)/bin/python" $(dir $(@D))
	@$(call install,$(@D),$(CPU_ONLY) -e ".[mlflow]" -r worker/requirements/cpu.txt --group test --group lint)
	@# The bytecode that comes with this Python does not match its files' times.
	@$(@D)/python -m compileall -q -x 'site-packages|/(tests?|idlelib)/' "$$(hack/install python)"/lib/python3.??
	@touch $@

$(SERVING)/.ready: $(OLDEST)/.ready
	@$(call install,$(OLDEST),--target $(@D) --no-deps xgboost-cpu==2.1.4)
	@touch $@

$(REFERENCE)/.ready: $(NEWEST)/.ready
	@$(call install,$(NEWEST),--target $(@D) --no-deps scikit-learn joblib narwhals threadpoolctl)
	@touch $@

$(MLFLOW)/.ready: tests/requirements/mlflow.txt | $(NEWEST)/.ready
	@echo "Setting up $(@D)/"
	@$(UV) venv -q --allow-existing --python $(NEWEST)/python $(@D)
	@$(UV) pip install -q --python $(@D)/bin/python --no-deps -r $<
	@touch $@

$(GPU)/.ready: pyproject.toml constraints.txt Makefile worker/requirements/gpu.txt | $(UV)
	@echo "Setting up $(dir $(@D))"
	@$(UV) venv -q --allow-existing --python "$$(hack/install python)/bin/python" $(dir $(@D))
	@$(call install,$(@D),-e . -r worker/requirements/gpu.txt --group test)
	@touch $@
