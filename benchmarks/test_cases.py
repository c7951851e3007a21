"""The cases of `semcam bench` under pytest-benchmark: pytest benchmarks/test_cases.py -n0

These are timings, not checks: a case fails only if one of its steps raises.
"""

import cv2
import pytest

from semcam.inference.bundle import Bundle
from semcam.inference.factory import list_working_engines
from semcam_bench.suite.cases import WORKLOADS, generate_cases

CASES = list(generate_cases(WORKLOADS, [None], list_working_engines(Bundle())))


def format_case_id(case):
    return f"{case.stage}-{case.workload.name if case.workload else case.engine}"


@pytest.mark.parametrize("case", CASES, ids=format_case_id)
def test_case_latency(benchmark, case):
    cv2.setNumThreads(1)
    steps = case.create_steps()
    round_count = case.workload.frame_count if case.workload else 100
    benchmark.pedantic(lambda step: step(), setup=lambda: ((next(steps),), {}), rounds=round_count)
