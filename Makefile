.DEFAULT_GOAL := help
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif
.PHONY: $(shell sed -nE 's/^([a-z-]+):.*/\1/p' $(MAKEFILE_LIST))

VENV := $(CURDIR)/.venv
PYTHON ?= python3
SCENARIO ?= standalone
NODES ?= 3
STEP ?= test
INVENTORY ?= $(if $(ANSIBLE_INVENTORY),,$(wildcard .lab/inventory.yml))

# Ansible finds a collection only under ansible_collections/NAMESPACE/NAME, whatever the clone is called.
COLLECTIONS := $(VENV)/collections
export ANSIBLE_COLLECTIONS_PATH := $(COLLECTIONS)
export PATH := $(VENV)/bin:$(PATH)
LAB := PYTHONPATH="$(CURDIR)/tests" "$(VENV)/bin/python" -m lab
LAB_OWNER := /run/gpuops-lab/molecule-scenario

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

# Each target installs only what it runs on, in the versions that are tested.
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt

.venv/ansible: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) ansible-core
	mkdir -p .venv/collections/ansible_collections/gpuops
	ln -sfn ../../../.. .venv/collections/ansible_collections/gpuops/nvidia
	touch $@

.venv/cluster: .venv/ansible requirements.txt
	$(PIP) --requirement requirements.txt
	touch $@

.venv/lab: .venv/cluster
	$(PIP) py-rattler
	touch $@

.venv/ready: .venv/ansible
	$(PIP) --requirement requirements-dev.txt
	touch .venv/cluster .venv/lab $@

# Only a yes confirms. With any other CONFIRM, a run stops after its plan.
CONFIRMED := $(if $(CONFIRM),--extra-vars gpu_confirm=$(if $(filter 1 yes true,$(CONFIRM)),true,false))
PLAYBOOK = ANSIBLE_STDOUT_CALLBACK=$${ANSIBLE_STDOUT_CALLBACK:-gpuops.nvidia.progress} ansible-playbook
PLAY = $(PLAYBOOK) $(if $(INVENTORY),--inventory "$(INVENTORY)") $(CONFIRMED) gpuops.nvidia.$(subst -,_,$@) $(ANSIBLE_EXTRA_ARGS)

prepare: ## Keep unattended-upgrades off the driver
status: ## Say where the fleet stands, from the cluster alone
diagnose: ## Name the broken layer on each node
plan: ## Say what migrate would do or refuse
migrate: ## Hand the nodes to the GPU Operator in turn (CONFIRM=1)
rollback: ## Return nodes to their host drivers (CONFIRM=1)
verify: ## Prove that each node serves its GPUs
discard-snapshots: ## Give up the way back, and let kernel upgrades go on (CONFIRM=1)
repair: ## Cure host-driver nodes, or change their driver version (CONFIRM=1)
patch: ## Bring kernel and security updates onto the nodes in turn (CONFIRM=1)
install: ## Install the operator on clean nodes, or change its release (CONFIRM=1)
device-plugin: ## Set up driver, toolkit and standalone plugin, or change that plugin (CONFIRM=1)
driver-groups: ## Give each node group its own driver (CONFIRM=1)
upgrade-driver: ## Move the operator's nodes to gpu_driver_version (CONFIRM=1)
ON_CLUSTER := status diagnose plan migrate rollback verify discard-snapshots repair patch install device-plugin driver-groups upgrade-driver
$(ON_CLUSTER): .venv/cluster
prepare $(ON_CLUSTER): .venv/ansible
	$(if $(INVENTORY),,@echo "No INVENTORY given: Ansible will use its own default." >&2)
	@$(PLAY)

lab-up: .venv/lab ## Start the lab: SCENARIO=standalone NODES=3
	$(LAB) up --scenario $(SCENARIO) --nodes $(NODES)

lab-down: .venv/lab ## Remove the lab
	$(LAB) down

lint: .venv/ready ## Run ruff, mypy, import-linter and ansible-lint
	ruff check .
	ruff format --check .
	MYPYPATH="$(COLLECTIONS)" mypy -p ansible_collections.gpuops.nvidia.plugins
	PYTHONPATH="$(COLLECTIONS)" lint-imports --no-cache --no-logo
	ansible-lint

# The lab spends much of its time waiting, so all that needs none runs beside it. The unit tests come last: they take
# the core that the first of the long jobs leaves idle.
test: test-packages .venv/ready ## Everything that CI runs: lint, pytest and Molecule (as root)
	$(MAKE) --no-print-directory --jobs=3 --keep-going SIDE_BY_SIDE=1 lint test-in-lab test-engine test-without-lab test-unit

# The lab installs its own tools. These are for the virtual environment and the tests of the HTML reports.
MISSING = $(strip $(shell \
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || echo python3-venv; \
	command -v "$${CHROMIUM:-chromium}" >/dev/null || command -v google-chrome >/dev/null || echo chromium fonts-dejavu-core; \
	for tool in git openssl; do command -v $$tool >/dev/null || echo $$tool; done; \
	command -v ip >/dev/null || echo iproute2))
test-packages:
	$(if $(MISSING),apt-get update --quiet=2 && DEBIAN_FRONTEND=noninteractive \
		apt-get install --quiet=2 --yes --no-install-recommends $(MISSING) >/dev/null)

# Molecule believes its own notes, though `make lab-down` or another scenario may have taken its lab.
molecule: .venv/ready ## Run one Molecule scenario: SCENARIO=host_driver_purge STEP=test, converge or verify (as root)
	@test -d "molecule/$(SCENARIO)" || { echo "Give SCENARIO as one of:" $(notdir $(wildcard molecule/*)) >&2; exit 2; }
	@grep -qsx "$(SCENARIO)" $(LAB_OWNER) || test "$(STEP)" != converge || molecule destroy --scenario-name "$(SCENARIO)"
	molecule $(STEP) --scenario-name "$(SCENARIO)"

test-unit: .venv/ready ## Run the tests that need neither root nor a cluster
	pytest tests/unit

test-in-lab: .venv/ready
	pytest -m "lab and not slow"
	molecule test --all

# The output of each comes in one piece, at its end.
test-engine: SELECTION := tests/integration/engine
test-without-lab: SELECTION := tests/integration --ignore=tests/integration/engine
test-engine test-without-lab: .venv/ready
	output=$$(nice pytest -m "not lab and not slow" $(SELECTION) 2>&1); code=$$?; printf '%s\n' "$$output"; exit $$code

test-faults: .venv/ready ## Run the whole fault matrix
	pytest -m faults

soak: .venv/ready ## Disturb every operation at random: SOAK_SEED=1 SOAK_FAULTS=200
	pytest -m soak

test-scenarios: .venv/ready ## Migrate and roll back every lab scenario
	pytest -m scenarios

test-examples: .venv/ready ## Run every example of the modules, the roles and the manual
	pytest -m examples

test-vm: .venv/ready ## Patch, purge and restore a virtual machine with real GRUB and kernels (as root)
	pytest -m vm

test-slow: .venv/ready ## Run every test that `make test` leaves out
	pytest -m slow

bench: .venv/ready ## Measure speed against its targets (as root): BENCH="diagnose plan status" picks groups
	PYTHONPATH="$(CURDIR)/tests:$(COLLECTIONS)" python -m bench $(BENCH)

demo: .venv/lab ## Watch prepare, migrate and status on three lab nodes (as root)
	@trap '$(LAB) down' EXIT; trap exit INT TERM; \
	$(LAB) up --scenario standalone --nodes 3 && \
	$(PLAYBOOK) --inventory .lab/inventory.yml gpuops.nvidia.prepare && \
	$(PLAYBOOK) --inventory .lab/inventory.yml gpuops.nvidia.migrate --extra-vars gpu_confirm=true && \
	$(PLAYBOOK) --inventory .lab/inventory.yml gpuops.nvidia.status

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
