"""The command that a report names."""

import shlex

import pytest
from ansible.cli.playbook import PlaybookCLI
from ansible.parsing.splitter import parse_kv

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.ansible.command_line import CommandLine

SECRET = "horse"


def command(*words):
    cli = PlaybookCLI(["ansible-playbook", "gpuops.nvidia.migrate", *words])
    cli.init_parser()
    return CommandLine.parse(vars(cli.post_process_args(cli.parser.parse_args(cli.args[1:]))))


def test_it_keeps_what_says_which_nodes_and_how():
    variables = '{"gpu_confirm": true, "gpu_skip_nodes": ["a", "b"], "gpu_driver_version": "580.126.20"}'
    assert str(command("--inventory=my hosts.yml", "-lgpu-*", "-CD", "-vv", "-e", variables, "-e@site.yml")) == (
        "ansible-playbook -i 'my hosts.yml' gpuops.nvidia.migrate --limit 'gpu-*' --check --diff "
        "-e gpu_confirm=true -e gpu_skip_nodes=a,b -e gpu_driver_version=580.126.20 -e @site.yml"
    )
    assert str(command()) == "ansible-playbook gpuops.nvidia.migrate"


def test_a_value_with_a_space_can_be_pasted():
    shown = shlex.split(str(command("-e", '{"gpu_skip_nodes": "a, b"}')))[-1]
    assert parse_kv(shown) == {"gpu_skip_nodes": "a, b"}


@pytest.mark.parametrize(
    "words",
    [
        ["-e", f"mine={SECRET}"],
        ["-e", f"gpu_mine_version={SECRET}"],
        ["-e", f"gpu_confirm=true mine=correct {SECRET}"],
        ["--extra", f"gpu_operator_chart=oci://example.com/{SECRET}"],
        ["-e", f'{{"gpu_operator_values": {{"a": "{SECRET}"}}}}'],
        ["-e", f'{{"gpu_waive": [{{"a": "{SECRET}"}}]}}'],
        ["-e", f"{{mine: !unsafe {SECRET}}}"],
        [f"--ssh-common-args=-o ProxyCommand={SECRET}"],
    ],
)
def test_a_value_is_hidden_unless_it_is_known_to_be_harmless(words):
    assert SECRET not in str(command(*words))


def test_the_next_command_keeps_the_cluster_and_the_limit_and_never_a_confirmation():
    given = command("-l", "gpu-2", "-e", "gpu_context=staging gpu_confirm=true gpu_operator_confirm=true")
    assert str(given.for_playbook("rollback", plan_only=True)) == (
        "ansible-playbook gpuops.nvidia.rollback --limit gpu-2 -e gpu_context=staging -e gpu_confirm=false"
    )
