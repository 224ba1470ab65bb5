"""`tutti doctor` on what real gloo jobs leave behind. The jobs do not use Tutti."""

import json
import subprocess
import sys

import pytest

import jobs

pytestmark = pytest.mark.xdist_group("doctor")

# The verdict and the culprit of each fault in ranks/faulty.py, and some words of the cause.
FAULTS = {
    "none": ("healthy", None, "agree"),
    "stall": ("missing", 0, "never made all_reduce #4"),
    "again": ("missing", 1, "never made all_reduce #4"),
    "kill": ("missing", 3, "left no record"),
    "raise": ("missing", 2, "never made all_reduce #4"),
    "skip": ("mismatch", 0, "skipped all_reduce #7"),
    "extra": ("mismatch", 1, "broke the pattern"),
    "dtype": ("mismatch", 2, "int32"),
    "swap": ("deadlock", 3, "wait for each other"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    jobs.require(jobs.CPU)
    folder = tmp_path_factory.mktemp("doctor")
    faults = [f"{fault}:{culprit or 0}" for fault, (_, culprit, _) in FAULTS.items()]
    jobs.run([sys.executable, jobs.RANKS / "faulty.py", folder, *faults], TORCH_FR_BUFFER_SIZE="2000").expect(0)
    return folder


def doctor(*paths):
    command = [jobs.home() / "bin" / "tutti", "doctor", "--json", *paths]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    assert done.returncode == (report["verdict"] != "healthy")
    return report


@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("fault", FAULTS)
def test_dumps_name_the_culprit(folder, fault, form):
    verdict, culprit, words = FAULTS[fault]
    report = doctor(folder / fault / form)
    assert (report["verdict"], report["culprits"]) == (verdict, [] if culprit is None else [culprit]), report["detail"]
    assert words in report["detail"]
    if form == "pickle" and culprit is not None:
        assert report["evidence"][0]["call_site"]["file"].endswith("faulty.py")


@pytest.mark.parametrize(("fault", "words"), [("raise", "KeyError: 'label'"), ("kill", "left no record")])
def test_the_output_adds_the_cause_and_not_the_victims(folder, fault, words):
    report = doctor(folder / fault / "pickle", folder / fault / "job.log")
    assert (report["verdict"], report["culprits"]) == ("missing", [FAULTS[fault][1]]), report["detail"]
    assert words in report["detail"]
