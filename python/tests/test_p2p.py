"""tutti.p2p. Most CPU cases use two endpoints in this process, since another one takes seconds to import PyTorch."""

import contextlib
import gc
import importlib
import math
import mmap
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import weakref
from datetime import timedelta
from pathlib import Path

import pytest

import jobs
from jobs import CPU, CUDA, RANKS, in_worlds

EXAMPLE = Path(__file__).parents[2] / "examples" / "kvcache" / "handover.py"
SECONDS = 20
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}

pytestmark = pytest.mark.xdist_group("p2p")
torch = p2p = helpers = None


@pytest.fixture(scope="module", autouse=True)
def _modules():
    global torch, p2p, helpers  # collecting the tests must not need PyTorch
    jobs.require(CPU)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUTTI_INTERFACE", "lo")
        patch.syspath_prepend(RANKS)
        torch, p2p, helpers = map(importlib.import_module, ["torch", "tutti.p2p", "p2p_peer"])
        yield


@pytest.fixture
def owner():
    with p2p.Endpoint("cpu", name="owner", timeout=SECONDS) as endpoint:
        yield endpoint


@pytest.fixture(params=["same-process"])
def user(request, owner, monkeypatch):
    if request.param == "tcp":
        monkeypatch.setenv("TUTTI_HOST_ID", "elsewhere")
    with p2p.Endpoint("cpu", name="user", timeout=SECONDS) as endpoint:
        yield endpoint


@pytest.fixture
def conn(owner, user):
    return user.connect(owner.metadata)


def counting(count):
    return torch.arange(count, dtype=torch.uint8)


@pytest.mark.parametrize("user", ["same-process", "tcp"], indirect=True)
def test_whole_ranges_strides_and_lists(owner, user, conn, request):
    theirs, mine = counting(16), user.register(torch.zeros(8, dtype=torch.uint8))
    token = pickle.loads(pickle.dumps(owner.register(theirs[2:]).advertise(2, 8, writable=True)))
    assert (token.nbytes, token.writable) == (8, True)
    assert len({token, p2p.Token(bytes(token)), mine.advertise(), bytes(token)}) == 3
    assert conn.path.kind == conn.path_to(token).kind == request.node.callspec.id
    assert (conn.peer.name, conn.peer.pid, conn.peer.device) == ("owner", os.getpid(), owner.identity)
    assert (owner.identity == user.identity) == (conn.path.kind != "tcp")
    assert conn.read(mine, p2p.Token(bytes(token))).nbytes == 8
    assert mine.tensor.tolist() == [4, 5, 6, 7, 8, 9, 10, 11]
    strided = pickle.loads(pickle.dumps(p2p.Token(bytes(token)).strided(1, 2, 4, 2)))
    conn.write(strided, [mine.range(7, 1), mine.range(0, 3)], notify=b"a\0b")
    assert theirs.tolist() == [0, 1, 2, 3, 4, 11, 4, 7, 8, 5, 6, 11, 12, 13, 14, 15]
    assert owner.notification(SECONDS) == (b"a\0b", owner.accept(SECONDS))
    conn.notify(b"")
    assert owner.poll_notification().message == b""
    assert owner.poll_notification() is None


@pytest.mark.parametrize("kind", ["list", "int32", "int64"])
def test_prepared_blocks(owner, user, conn, kind):
    def numbers(*values):  # the tensors are not contiguous
        return values if kind == "list" else torch.tensor(values, dtype=getattr(torch, kind)).repeat_interleave(2)[::2]

    layers, mine = torch.arange(12.0).view(2, 3, 2), user.register(torch.zeros(3, 2))
    pools = conn.prepare(mine.blocks(8), [owner.register(layer).advertise(writable=True).blocks(8) for layer in layers])
    transfer = pools.read(numbers(2, 0), numbers(1, 5), async_op=True)
    assert (transfer.wait(), transfer.poll(), transfer.nbytes) == (True, True, 16)
    assert mine.tensor.tolist() == [[10, 11], [0, 0], [2, 3]]
    pools.write(numbers(3), numbers(2))
    assert layers[1].tolist() == [[2, 3], [8, 9], [10, 11]]
    for outside in [6, -1] + [1 << 32] * (kind != "int32"):
        with pytest.raises(ValueError, match=f"block {outside}, at position 1"):
            pools.read(numbers(1, 0), numbers(1, outside))
    assert mine.tensor[1].tolist() == [0, 0]
    with pools as entered:
        entered.read(b"\1", b"\1")
    assert mine.tensor[1].tolist() == [2, 3]
    with pytest.raises(p2p.ClosedError):
        pools.read([0], [0])


def test_refusals_change_nothing(owner, user, conn):
    theirs, mine = owner.register(counting(4)), user.register(torch.zeros(4, dtype=torch.uint8))
    token, revoked, closed = theirs.advertise(), theirs.advertise(), user.register(counting(4))
    owner.revoke(revoked)
    closed.close()
    for error, words, act in [
        (ValueError, "read-only", lambda: conn.write(token, mine)),
        (ValueError, "out of bounds", lambda: conn.read(mine, token.range(1, 4))),
        (ValueError, "out of bounds", lambda: token.range(1 << 64, 4)),
        (ValueError, "cannot be cut", lambda: mine.blocks(3)),
        (ValueError, "connection's endpoint", lambda: conn.read(theirs, token)),
        (ValueError, "contiguous", lambda: user.register(counting(4)[::2])),
        (ValueError, "only cpu and cuda", lambda: user.register(torch.empty(4, device="meta"))),
        (ValueError, "token", lambda: p2p.Token(b"junk")),
        (ValueError, "metadata", lambda: user.connect(b"")),
        (ValueError, "int32 or int64", lambda: conn.prepare(mine, token).read(torch.zeros(1), [0])),
        (TypeError, "destination comes first", lambda: conn.read(token, mine)),
        (TypeError, "'notfiy'", lambda: conn.read(mine, token, notfiy=b"")),
        (TypeError, "expected bytes", lambda: conn.read(mine, token, notify="text")),
        (TypeError, "expected bytes", lambda: conn.notify(None)),
        (TypeError, r"got bytes; p2p.Token\(data\)", lambda: conn.read(mine, bytes(token))),
        (TypeError, r"got bytes; p2p.Token\(data\)", lambda: conn.path_to(bytes(token))),
        (TypeError, r"got bytes; p2p.Token\(data\)", lambda: owner.revoke(bytes(token))),
        (ValueError, "Advertise: 0 bytes at offset 9 are out of bounds: the region has 4", lambda: mine.advertise(9)),
        (TypeError, "seconds or a timedelta", lambda: conn.read(mine, token, timeout="1")),
        (ValueError, "seconds or a timedelta", lambda: conn.read(mine, token, timeout=math.nan)),
        (ValueError, "math.inf for no limit", lambda: p2p.Endpoint("cpu", timeout=0)),
        (p2p.TokenError, "revoked", lambda: conn.read(mine, revoked, notify=b"")),
        (p2p.ClosedError, "region", lambda: conn.read(closed, token)),
        (TimeoutError, "no peer", lambda: user.accept(0)),
        (TimeoutError, "no notification came within 0.01 s", lambda: owner.notification(timedelta(milliseconds=10))),
    ]:
        with pytest.raises(error, match=words):
            act()
    assert (theirs.tensor.tolist(), mine.tensor.tolist()) == ([0, 1, 2, 3], [0] * 4)


def test_tensors_without_memory_of_their_own_are_refused(user, conn, owner):
    freed, shrunk = torch.zeros(8, dtype=torch.int64), torch.zeros(8, dtype=torch.int64)
    view = freed[4:]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(63)

    class Wrapper(torch.Tensor):  # as DTensor is, whose import takes seconds
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise AssertionError

    pools = conn.prepare(user.register(counting(4)), owner.register(counting(4)).advertise())
    for act in user.register, conn.send, conn.recv, lambda numbers: pools.read(numbers, [0]):
        for tensor in freed, view, shrunk:
            with pytest.raises(ValueError, match="freed or shrunk"):
                act(tensor)
        with pytest.raises(TypeError, match=r"DTensor\.to_local"):
            act(torch.Tensor._make_wrapper_subclass(Wrapper, (4,)))


def test_windows_and_leases_are_refused(user, conn, monkeypatch):
    tutti, dist = importlib.import_module("tutti"), torch.distributed

    def refused(tensor, error, words):
        for act in user.register, conn.send, lambda tensor: conn.recv(tensor, async_op=True).wait():
            with pytest.raises(error, match=words):
                act(tensor)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with tutti.Window(4, device="cpu") as window, tutti.Pool(limit=1 << 20, device="cpu") as pool:
            refused(window.tensor[1:], ValueError, "the window made at .*test_p2p.py")
            with pool.scope() as scope:
                lease = scope.empty(4)
                unguarded = torch.from_dlpack(lease)
                refused(lease, ValueError, "the lease taken at .*test_p2p.py")
                refused(unguarded, ValueError, "belongs to a window or a pool")
            for tensor in lease, unguarded:
                refused(tensor, tutti.LeaseError, "after its release")
    finally:
        dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_read_only_mapping_cannot_be_advertised_as_writable(owner):
    region = owner.register(torch.frombuffer(mmap.mmap(-1, 8, prot=mmap.PROT_READ), dtype=torch.uint8))
    assert region.advertise().nbytes == 8
    with pytest.raises(ValueError, match="mapped read-only"):
        region.advertise(writable=True)


def test_endpoint_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for device in "cuda", "cuda:0", 0:
        with pytest.raises(p2p.DeviceError, match="but PyTorch"):
            p2p.Endpoint(device)


def test_endpoints_timeout_is_named():
    brief = p2p.Endpoint("cpu", timeout=timedelta(milliseconds=20))
    with p2p.Endpoint("cpu", timeout=math.inf) as patient:
        patient.connect(brief.metadata)
        with pytest.raises(TimeoutError, match="the endpoint's timeout of 20ms ran out"):
            brief.accept(SECONDS).recv(counting(1))
    brief.close(timedelta(seconds=SECONDS))


def sockets():
    found = set()
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.add(str(path.readlink()))
    return {name for name in found if name.startswith("socket:")}


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_forked_child_keeps_no_socket_open(monkeypatch):
    with socket.socket() as own:
        before, others = sockets(), {f"socket:[{os.fstat(own.fileno()).st_ino}]"}
        with p2p.Endpoint("cpu") as here:
            monkeypatch.setenv("TUTTI_HOST_ID", "elsewhere")
            with p2p.Endpoint("cpu") as there:
                conn = there.connect(here.metadata)
                here.accept(SECONDS)
                assert (conn.path.kind, len(sockets() - before)) == ("tcp", 8)
                if not (child := os.fork()):
                    os._exit(0 if others <= sockets() <= before else 1)
                assert os.waitpid(child, 0)[1] == 0
                conn.notify(b"still works")
                there.connect(here.metadata)


def test_messages_timeouts_and_cancelling(owner, conn):
    other, into = owner.accept(SECONDS), torch.zeros(5, dtype=torch.uint8)
    with pytest.raises(TimeoutError, match="owner"):
        conn.recv(into, timeout=timedelta(milliseconds=10))
    cancelled = conn.recv(into, async_op=True)
    assert (cancelled.poll(), cancelled.wait(0.01)) == (False, False)
    cancelled.cancel()
    for _ in range(2):
        with pytest.raises(p2p.CancelledError):
            cancelled.poll()
    other.send(counting(3) + 7, async_op=True)
    assert (conn.recv(into).nbytes, into.tolist()) == (3, [7, 8, 9, 0, 0])
    conn.check()
    conn.close()
    with pytest.raises(p2p.ClosedError):
        conn.check()


def test_memory_lasts_as_long_as_it_can_be_touched(owner, user, conn):
    registered, received, shared = counting(4), counting(4), owner.alloc_host((2, 3), torch.bfloat16)
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in (registered, received)]
    owner.register(registered).advertise(writable=True)
    owner.accept(SECONDS).recv(received, async_op=True)
    conn.write(shared.advertise(writable=True), user.register(torch.full((6,), 2.5, dtype=torch.bfloat16)))
    row = shared.tensor[1]
    del registered, received, shared
    gc.collect()
    assert all(storage() is not None for storage in storages)
    owner.close()
    assert all(storage() is None for storage in storages)
    assert row.tolist() == [2.5] * 3


@pytest.mark.parametrize("wait", ["recv", "accept", "notification"])
def test_ctrl_c_ends_a_wait(user, conn, wait):
    # The timer can run only if the wait has released the GIL.
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    waits = {"recv": lambda _: conn.recv(counting(1)), "accept": user.accept, "notification": user.notification}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            waits[wait](SECONDS)
    finally:
        signal.signal(signal.SIGINT, previous)
    conn.notify(b"still works")


def test_strict_endpoint_refuses_a_fallback(owner, monkeypatch):
    monkeypatch.setenv("TUTTI_HOST_ID", "elsewhere")
    monkeypatch.setenv("TUTTI_TRANSPORT", "ucx")
    with p2p.Endpoint("cpu") as lenient, p2p.Endpoint("cpu", strict=True) as strict:
        assert lenient.connect(owner.metadata).path.fallback
        with pytest.raises(p2p.FallbackError, match="only one of the two"):
            strict.connect(owner.metadata)


@contextlib.contextmanager
def other_process(device, **env):
    """Give a process, and a function that evaluates an expression there."""
    here, there = multiprocessing.Pipe()
    command = [sys.executable, RANKS / "p2p_peer.py", str(there.fileno()), device]
    process = subprocess.Popen(command, pass_fds=[there.fileno()], env={**os.environ, **env})
    there.close()

    def ask(expression):
        here.send(expression)
        assert here.poll(3 * SECONDS), "the other process does not answer"
        if isinstance(answer := here.recv(), Exception):
            raise answer
        return answer

    try:
        yield process, ask
    finally:
        process.kill()
        process.wait()


def exchange(endpoint, conn, ask, here, there):
    """Read and write between two kinds of memory, and return the path."""
    token, mine = ask(f"(theirs := Guarded(endpoint, {there!r}, 1)).advertise()"), helpers.Guarded(endpoint, here, 2)
    path = conn.path_to(token)
    conn.read(mine.blocks, token)
    assert mine.holds(1)
    mine.inner.copy_(helpers.pattern(mine.NBYTES, 3))
    conn.write(token, mine.blocks)
    assert ask("theirs.holds(3)")
    ask("theirs.region.close()")
    mine.region.close()
    return path.kind


def test_killed_peer_is_named(owner):
    with other_process("cpu") as (process, ask):
        conn = owner.connect(ask("endpoint.metadata"))
        assert exchange(owner, conn, ask, "cpu", "shared") == "shared-memory"
        waiting = conn.recv(counting(1), async_op=True)
        process.kill()
        with pytest.raises(p2p.PeerError, match=f'"other" .process {process.pid}'):
            waiting.wait()


@in_worlds(CPU, CUDA)
def test_example(world):
    jobs.require(world)
    env = {"CUDA_VISIBLE_DEVICES": ""} if world == CPU else EXPANDABLE
    output = jobs.run([sys.executable, EXAMPLE], 3 * SECONDS, **env).expect(0)
    assert ("on cpu" if world == CPU else "on cuda:0, by cuda-ipc") in output
    assert "same-process" not in output  # though one is forked from the other
    assert output.count("is right") == 4
    assert "all 64 blocks are free" in output


@pytest.fixture(scope="module")
def gpu_peers():
    """Give a process for each of PyTorch's allocators. They start side by side."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    with other_process("cuda") as (_, caching), other_process("cuda", **EXPANDABLE) as (_, expandable):
        yield {"caching": caching, "expandable": expandable}


@pytest.fixture(params=["caching", "expandable"])
def on_gpu(request, gpu_peers):
    ask = gpu_peers[request.param]
    with p2p.Endpoint("cuda", timeout=5) as endpoint:
        yield endpoint, endpoint.connect(ask("endpoint.metadata")), ask


@pytest.mark.gpu
@pytest.mark.parametrize("here", ["cuda", "cpu", "shared"])
@pytest.mark.parametrize("there", ["cuda", "cpu", "shared"])
def test_every_pairing(on_gpu, here, there):
    paths = {"cuda": ["cuda-ipc"], "shared": ["shared-memory"], "cpu": ["kernel-copy", "unix-socket"]}
    assert exchange(*on_gpu, here, there) in paths[there]


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["write", "post", "send", "named stream"])
def test_transfer_follows_a_busy_stream(on_gpu, how):
    endpoint, conn, ask = on_gpu
    token = ask("endpoint.register(theirs := torch.zeros(4, 1024, device='cuda')).advertise(writable=True)")
    mine, stream = endpoint.register(torch.zeros(4, 1024, device="cuda").fill_(1)), torch.cuda.Stream()
    pools = conn.prepare(mine.blocks(4096), token.blocks(4096))
    conn.write(token, mine)  # kernels are loaded, which may wait for all streams
    conn.notify(b"")
    ask("(back := endpoint.notification(5).connection) and None")
    if how == "send":
        ask("(receiving := back.recv(theirs, async_op=True)) and None")
    with torch.cuda.stream(stream):
        torch.cuda._sleep(400_000_000)
        mine.tensor.fill_(7)
        if how == "write":
            transfer = conn.write(token, mine, async_op=True)
        elif how == "post":
            transfer = pools.write([3, 1, 0, 2], torch.arange(4), async_op=True)
        elif how == "send":
            transfer = conn.send(mine.tensor, async_op=True)
    if how == "named stream":
        transfer = conn.write(token, mine, async_op=True, after=stream)
    assert not stream.query()
    assert transfer.wait()
    assert how != "send" or ask("receiving.wait()")
    assert ask("theirs.cpu().unique().tolist()") == [7]


@pytest.mark.gpu
def test_tensor_off_the_endpoints_device_is_refused(gpu_peers, owner):
    gpus = p2p.gpus()
    assert [gpu.uuid for gpu in gpus] == [
        str(torch.cuda.get_device_properties(i).uuid).replace("-", "") for i in range(torch.cuda.device_count())
    ]
    assert gpu_peers["caching"]("endpoint.identity") == gpus[0]
    with p2p.Endpoint(len(gpus) - 1) as last, pytest.raises(ValueError, match="is bound to") as refusal:
        (bound := last if len(gpus) > 1 else owner).register(torch.zeros(1, device="cuda:0"))
    assert str(gpus[0]) in str(refusal.value)
    assert str(bound.identity) in str(refusal.value)
