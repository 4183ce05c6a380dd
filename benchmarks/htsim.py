"""The virtual clock against htsim on two 1,024-node permutations: whole processes, on one core."""

import tempfile
from pathlib import Path

from harness import one_core, run_process
from htsim_cases import LARGE

RUNS = 7


def measure(htsim: Path) -> dict[str, dict[str, float]]:
    one_core()
    ratios, figures = {}, {}
    for name, case in LARGE.items():
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (
                case.rackemu_command(Path(folder)),
                case.htsim_command(htsim, Path(folder)),
            )
            # htsim takes too long to repeat, so its one run comes between rackemu's.
            own = [run_process(ours, folder) for _ in range(RUNS // 2)]
            peer = run_process(theirs, folder)
            own += [run_process(ours, folder) for _ in range(RUNS - len(own))]
        middle = sorted(own)[RUNS // 2]
        ratios |= {
            f"speed_{name}": peer.seconds / middle.seconds,
            f"memory_{name}": middle.mib / peer.mib,
        }
        figures |= {f"{name}_rackemu_s": middle.seconds, f"{name}_htsim_s": peer.seconds}
        figures |= {f"{name}_rackemu_mib": middle.mib, f"{name}_htsim_mib": peer.mib}
    return {"ratios": ratios, "figures": figures}
