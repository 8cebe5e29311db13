# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the driver's Xid and SXid codes ask of the operator, after NVIDIA's Xid catalogue and Fabric Manager guide."""

from __future__ import annotations

from enum import StrEnum


class Action(StrEnum):
    RESET = "reset"  # of the GPU. A reboot does that too
    REBOOT = "reboot"
    REPLACE = "replace"
    INSPECT = "inspect"  # something around the GPU, which no reboot mends
    WATCH = "watch"  # nothing for now


_LINK = "an NVLink has a fatal error in "
# SXids have five digits, so both kinds fit one table.
CODES: dict[int, tuple[Action, str]] = {
    46: (Action.RESET, "the GPU has stopped working"),
    48: (Action.RESET, "its memory had an error that ECC can't correct"),
    54: (Action.INSPECT, "its auxiliary power is not connected"),
    62: (Action.RESET, "one of its microcontrollers has halted"),
    63: (Action.RESET, "bad memory waits to be taken out of use"),
    64: (Action.REPLACE, "it failed to take bad memory out of use"),
    74: (Action.RESET, "an NVLink has failed"),
    79: (Action.REBOOT, "it has fallen off the bus"),
    92: (Action.WATCH, "its memory has many correctable errors"),
    95: (Action.RESET, "a memory error could not be confined to one program"),
    # The catalogue asks for a reset. But programs cause it too, and NVIDIA's device plugin passes over it.
    109: (Action.WATCH, "a switch between programs timed out"),
    110: (Action.RESET, "it had a security fault"),
    119: (Action.RESET, "its GSP firmware doesn't answer"),
    120: (Action.RESET, "its GSP firmware has crashed"),
    136: (Action.RESET, "a link could not be trained"),
    140: (Action.RESET, "the driver could not recover from an ECC error"),
    143: (Action.RESET, "it failed to initialise"),
    144: (Action.RESET, _LINK + "its SAW unit"),
    145: (Action.RESET, _LINK + "its RLW unit"),
    146: (Action.RESET, _LINK + "its TLW unit"),
    147: (Action.RESET, _LINK + "its TREX unit"),
    148: (Action.RESET, _LINK + "its NVLPW unit"),
    149: (Action.RESET, _LINK + "its NETIR unit"),
    150: (Action.RESET, _LINK + "its MSE unit"),
    151: (Action.REBOOT, "its encryption keys could not be rotated"),
    155: (Action.RESET, "the driver has declared an NVLink faulty"),
    156: (Action.RESET, "a faulty unit waits to be taken out of use"),
    157: (Action.WATCH, "a faulty unit could not be taken out of use"),
    158: (Action.RESET, "it had a fatal timeout"),
    161: (Action.WATCH, "a faulty memory channel could not be taken out of use"),
    171: (Action.RESET, "its DRAM had an error that ECC can't correct"),
    172: (Action.RESET, "its SRAM had an error that ECC can't correct"),
    10003: (Action.REBOOT, "an NVSwitch raised an interrupt that nothing handles"),
    10004: (Action.WATCH, "an NVSwitch has become too hot"),
    12028: (Action.WATCH, "an NVSwitch refused a privileged access, which can stall a GPU's traffic"),
    **{
        code: (Action.REBOOT, f"an NVSwitch has a fatal error {where}")
        for where, codes in {
            "at a port's input": (11001, 11009, 11013, 11018, 11019, 11020),
            "at a port's output": (12001, 12002, 12020, 12022, *range(12024, 12028), 12030, 12031, 12032),
            "in its tracking of requests": (14017, 24004, 24005, 24006, 24007),
            "in its routing": (15001, 15006, 15009, 15010, 15012, 15013),
            "in a link's buffers": (19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063, 19064, 19066, 19067),
            "in a link's response buffers": (19069, 19070),
            "on a link, which has gone down": (20034,),
            "in a link's microcontroller": (22003, 22011, 22012),
            "in its crossbar": range(23001, 23018),
        }.items()
        for code in codes
    },
}
MEMORY = (48, 95, 140, 171, 172)
PENDING, LOST, RECOVERY = 63, 79, 154
NVLINK, NVLINK_HARMLESS = 74, 0x40800001  # the bits of its first register that only follow from something else

# A program's own faults, and notices for which the catalogues ask nothing.
_QUIET = frozenset(
    (
        *(8, 11, 13, 25, 31, 32, 37, 38, 39, 40, 41, 43, 44, 45, 60, *range(66, 73), 75, 76, 77, 80),
        *(*range(82, 87), 88, 89, 93, 94, *range(96, 108), 121, *range(126, 136), 137, 139, 141, 152, 153, 160, 162),
        *(10001, 10002, 10005, 11004, 11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057),
        *(19059, 19062, 19065, 19068, 19071, 19084, 20001, 20009, 20012, 22013, 24001, 24002, 24003),
    )
)


def judge(code: int, severity: str = "") -> tuple[Action, str] | None:
    """None if it asks for nothing. `severity` is the driver's own word, which NVLink's and the switches' lines have."""
    action, meaning = CODES.get(code, (Action.WATCH, "a code that we don't know"))
    if severity == "Fatal":
        return Action.REBOOT if action is Action.WATCH else action, meaning
    if code in _QUIET or (severity and action is not Action.WATCH):
        return None
    return action, meaning
