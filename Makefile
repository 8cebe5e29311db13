.DEFAULT_GOAL := help
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif
.PHONY: $(shell sed -nE 's/^([a-z-]+):.*/\1/p' $(MAKEFILE_LIST))

VENV := $(CURDIR)/.venv
PYTHON ?= python3
SCENARIO ?= standalone
NODES ?= 3
INVENTORY ?= $(if $(ANSIBLE_INVENTORY),,$(wildcard .lab/inventory.yml))

# Ansible finds a collection only under ansible_collections/NAMESPACE/NAME, whatever the clone is called.
COLLECTIONS := $(VENV)/collections
export ANSIBLE_COLLECTIONS_PATH := $(COLLECTIONS)
export PATH := $(VENV)/bin:$(PATH)
LAB := PYTHONPATH="$(CURDIR)/tests" "$(VENV)/bin/python" -m lab

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

.venv/ready: requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement requirements-dev.txt
	mkdir -p .venv/collections/ansible_collections/gpuops
	ln -sfn ../../../.. .venv/collections/ansible_collections/gpuops/nvidia
	touch $@

# Only a yes confirms: CONFIRM=0 and CONFIRM=no don't.
CONFIRMED := $(if $(filter 1 yes true,$(CONFIRM)),--extra-vars gpu_confirm=true)
PLAY = ansible-playbook $(if $(INVENTORY),--inventory "$(INVENTORY)") $(CONFIRMED) gpuops.nvidia.$(subst -,_,$@) $(ANSIBLE_EXTRA_ARGS)

prepare: ## Keep unattended-upgrades off the driver
diagnose: ## Name the broken layer on each node
plan: ## Say what migrate would do or refuse
migrate: ## Hand the nodes to the GPU Operator in turn (CONFIRM=1)
rollback: ## Return nodes to their host drivers (CONFIRM=1)
verify: ## Prove that each node serves its GPUs
discard-snapshots: ## Give up the way back, and let kernel upgrades go on (CONFIRM=1)
repair: ## Cure host-driver nodes, or change their driver version (CONFIRM=1)
install: ## Install the operator on clean nodes, or change its release (CONFIRM=1)
device-plugin: ## Install the standalone device plugin, layer by layer
driver-groups: ## Give each node group its own driver (CONFIRM=1)
upgrade-driver: ## Move the operator's nodes to gpu_driver_version (CONFIRM=1)
prepare diagnose plan migrate rollback verify discard-snapshots repair install device-plugin driver-groups upgrade-driver: .venv/ready
	$(if $(INVENTORY),,@echo "No INVENTORY given: Ansible will use its own default." >&2)
	$(PLAY)

lab-up: .venv/ready ## Start the lab: SCENARIO=standalone NODES=3
	$(LAB) up --scenario $(SCENARIO) --nodes $(NODES)

lab-down: .venv/ready ## Remove the lab
	$(LAB) down

lint: .venv/ready ## Run ruff, mypy, import-linter and ansible-lint
	ruff check .
	ruff format --check .
	MYPYPATH="$(COLLECTIONS)" mypy -p ansible_collections.gpuops.nvidia.plugins
	PYTHONPATH="$(COLLECTIONS)" lint-imports --no-cache --no-logo
	ansible-lint

# The lab spends much of its time waiting, so all that needs none runs beside it.
test: .venv/ready ## Everything that CI runs: lint, pytest and Molecule (as root)
	$(MAKE) --no-print-directory --jobs=4 --keep-going SIDE_BY_SIDE=1 lint test-in-lab test-engine test-without-lab

test-unit: .venv/ready ## Run the tests that need neither root nor a cluster
	pytest tests/unit

test-in-lab: .venv/ready
	pytest -m "lab and not slow"
	molecule test --all

# The output of each comes in one piece, at its end.
test-engine: SELECTION := tests/integration/engine
test-without-lab: SELECTION := --ignore=tests/integration/engine
test-engine test-without-lab: .venv/ready
	output=$$(nice pytest -m "not lab and not slow" $(SELECTION) 2>&1); code=$$?; printf '%s\n' "$$output"; exit $$code

test-faults: .venv/ready ## Run the whole fault matrix
	pytest -m faults

soak: .venv/ready ## Disturb every operation at random: SOAK_SEED=1 SOAK_FAULTS=200
	pytest -m soak

test-scenarios: .venv/ready ## Migrate and roll back every lab scenario
	pytest -m scenarios

test-slow: .venv/ready ## Run every test that `make test` leaves out
	pytest -m slow

bench: .venv/ready ## Measure speed against its targets (as root): BENCH="diagnose one-node" needs no lab
	PYTHONPATH="$(CURDIR)/tests:$(COLLECTIONS)" python -m bench $(BENCH)

demo: .venv/ready ## Watch prepare and migrate on three lab nodes (as root)
	trap '$(LAB) down' EXIT; trap exit INT TERM; \
	$(LAB) up --scenario standalone --nodes 3 && \
	ansible-playbook --inventory .lab/inventory.yml gpuops.nvidia.prepare && \
	ansible-playbook --inventory .lab/inventory.yml gpuops.nvidia.migrate --extra-vars gpu_confirm=true

.PHONY: docs
docs: .venv/ready ## Regenerate the reference, the findings page and the RBAC example
	PYTHONPATH="$(COLLECTIONS):tests" "$(VENV)/bin/python" tools/generate_docs.py

# ansible-test wants a real ansible_collections folder.
.PHONY: sanity
SANITY := $(CURDIR)/.cache/sanity
sanity: .venv/ready ## Run ansible-test sanity on an installed copy (needs the internet)
	rm -rf "$(SANITY)"
	ansible-galaxy collection build --output-path "$(SANITY)"
	cd "$(SANITY)" && export ANSIBLE_COLLECTIONS_PATH="$$PWD" && \
	ansible-galaxy collection install --offline gpuops-nvidia-*.tar.gz && \
	cd ansible_collections/gpuops/nvidia && git init --quiet && \
	mkdir tests && cp "$(CURDIR)/tests/config.yml" tests && \
	ansible-test sanity $(SANITY_ARGS)
