"""Random kills, freezes and interference, over all operations. SOAK_SEED and SOAK_FAULTS change the run."""

import itertools
import os
import random
import time
from collections import Counter

import pytest

from support.observer import Observer
from support.operations import OPERATIONS

pytestmark = [pytest.mark.soak, pytest.mark.slow]
SEED, FAULTS = os.environ.get("SOAK_SEED", "1"), int(os.environ.get("SOAK_FAULTS", "200"))
PLAYBOOKS = [name for name in OPERATIONS if " " not in name]
PER_CLUSTER, NODES = 15, 5
KINDS = {"kill": 4, "freeze": 2, "uncordon": 3, "delete": 1}


class Soak:
    def __init__(self, cluster, operation, dice):
        self.cluster, self.operation, self.dice = cluster, operation, dice
        self.limit = dice.choice((1, 2))
        self.frozen, self.opened, self.faults = [], set(), Counter()
        self.run = self.start()

    def start(self):
        settings = {"gpu_confirm": True, "gpu_max_unavailable": self.limit, **self.operation.variables}
        if self.faults["delete"]:  # the record went with the Node
            settings["gpu_expected_resources"] = {"nvidia.com/gpu": 4} if self.operation.hosts != "bare" else {}
        return self.cluster.start_playbook(self.operation.playbook, **settings)

    def strike(self):
        """Lets the run work for a while, and then disturbs it. False once it has succeeded instead."""
        while self.run.running and "Plan, and refuse" not in self.run.output:
            time.sleep(0.05)
        time.sleep(self.dice.uniform(0, 4))
        if not self.run.running:
            return not self.ended()
        (kind,) = self.dice.choices(list(KINDS), list(KINDS.values()))
        if kind in ("kill", "freeze"):
            self.replace_run(kind)
        elif cordoned := self.cluster.cordoned():
            self.opened.add(name := self.dice.choice(cordoned))
            self.cluster.register_anew(name) if kind == "delete" else self.cluster.cordon(name, False)
        else:
            return True
        self.faults[kind] += 1
        return True

    def replace_run(self, kind):
        waking, self.frozen = self.frozen, []
        if kind == "kill":
            self.run.kill()
        else:
            self.run.freeze()
            self.run.let_host_steps_end()
            self.frozen.append(self.run)
        self.cluster.expire_lease()
        self.run = self.start()
        self.wake(waking)

    def wake(self, runs):
        for run in runs:
            run.thaw()
            run.result(succeeds=None)

    def ended(self):
        """Whether the run has succeeded. One that someone has interfered with may fail, and is started again."""
        result = self.run.result(succeeds=None if self.opened else True)
        if self.operation.hosts != "bare":
            closed = {*self.cluster.cordoned(), *self.cluster.serving()}
            assert closed == set(self.cluster.names), "a node is schedulable without its GPUs"
        if result.code:
            self.faults["runs that stopped"] += 1
            assert self.faults["runs that stopped"] <= self.faults["delete"] + self.faults["uncordon"], "no end"
            self.run = self.start()
        return result.code == 0


def soak(folder, operation, dice, faults):
    with operation.cluster(folder, NODES) as cluster, Observer(cluster) as seen:
        soak = Soak(cluster, operation, dice)
        try:
            going = True
            while going and sum(soak.faults[kind] for kind in KINDS) < faults:
                going = soak.strike()
            while going and not soak.ended():
                pass
            soak.wake(soak.frozen)
        finally:
            for run in (soak.run, *soak.frozen):
                run.kill()
        assert [name for name in cluster.names if not operation.is_done(cluster, name)] == []
        assert cluster.cordoned() == []
        untouched = set(cluster.names) - soak.opened
        assert len(seen.most_out) <= soak.limit, f"out at once: {seen.most_out}"
        assert not (seen.open_without_gpus | seen.disturbed | seen.doubled) & untouched
        assert all(cordoned for name in untouched if operation.hosts for _step, cordoned in cluster.host(name).steps)
    return soak.faults


@pytest.mark.parametrize("name", PLAYBOOKS)
def test_it_keeps_the_budget_and_converges(name, tmp_path_factory, capsys):
    total, share = Counter(), -(-FAULTS // len(PLAYBOOKS))
    for attempt in itertools.count():
        if (left := share - sum(total[kind] for kind in KINDS)) <= 0:
            break
        dice = random.Random(f"{SEED} {name} {attempt}")
        total += soak(tmp_path_factory.mktemp("soak"), OPERATIONS[name], dice, min(left, PER_CLUSTER))
    with capsys.disabled():
        print(f"\n{name}: {dict(total)}")
