"""The package in a single process."""

import jobs

JOIN_ALONE = """
import torch, torch.distributed as dist
{prelude}
dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
tensor = torch.full((2,), 3.0)
dist.all_reduce(tensor)
print(tensor.tolist())
"""


def test_import_leaves_torch_alone():
    jobs.home()
    jobs.python("import sys, tutti; assert 'torch' not in sys.modules").expect(0)


def test_import_of_torch_registers_backend_and_loads_nothing():
    jobs.require(jobs.CPU)
    code = """
import torch.distributed as dist
assert "tutti" in dist.Backend.backend_list
assert "libtutti" not in open("/proc/self/maps").read()
assert dist.get_default_backend_for_device("cpu") == "gloo"
"""
    jobs.python(code).expect(0)


def test_register_by_hand():
    jobs.require(jobs.CPU)
    code = JOIN_ALONE.format(prelude="import tutti; tutti.register(); tutti.register()")
    assert "[3.0, 3.0]" in jobs.python(code, TORCH_DEVICE_BACKEND_AUTOLOAD="0").expect(0)


def test_missing_library_is_explained(tmp_path):
    jobs.require(jobs.CPU)
    output = jobs.python(JOIN_ALONE.format(prelude=""), TUTTI_HOME=str(tmp_path)).expect(1)
    assert f"cannot load the library: {tmp_path}/lib/libtutti.so" in output
    assert "tutti build" in output


def test_dump_on_request(tmp_path):
    jobs.require(jobs.CPU)
    path = tmp_path / "dump"
    jobs.python(JOIN_ALONE.format(prelude="") + f"import tutti; tutti.dump({str(path)!r})").expect(0)
    assert '"op":"all_reduce","count":2,"type":"float32"' in path.read_text()
