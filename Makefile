.DEFAULT_GOAL := help
.NOTPARALLEL:

VENV := $(CURDIR)/.venv
PYTHON ?= python3
SCENARIO ?= standalone
NODES ?= 3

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

lab-up: .venv/ready ## Start the lab: SCENARIO=standalone NODES=3
	$(LAB) up --scenario $(SCENARIO) --nodes $(NODES)

lab-down: .venv/ready ## Remove the lab
	$(LAB) down

lint: .venv/ready ## Run ruff, mypy and ansible-lint
	ruff check .
	ruff format --check .
	MYPYPATH="$(COLLECTIONS)" mypy -p ansible_collections.gpuops.nvidia.plugins
	ansible-lint
