"""What a leased tensor does in PyTorch's own operations, before and after its release."""

import copy
import pickle
import warnings

import torch
import torch.distributed as dist
import torch.nn.functional as F
from helix_world import Batch, here, new_group, same
from pool_scopes import new_pool
from world import raises

from tutti import LeaseError

SEALS = hasattr(torch._C, "_set_storage_data_ptr_access_error_msg")


def check_every_view_and_use_names_the_line(w):
    other = w.blank(4, 4)
    with new_pool(w) as pool:
        with pool.scope() as scope:
            t, line = scope.empty((4, 4)).zero_(), here()
            views = [t[1], t.T, t.data, t.detach(), t.view(torch.int32), t.flatten()[3:], t.chunk(2)[1], *t]
            views += [t.contiguous(), t.to(w.device), torch.add(other, 1, out=t), torch.broadcast_tensors(other, t)[1]]
        uses = [
            *(view.clone for view in views),
            *(t.tolist, t.data_ptr, t.untyped_storage, t.numpy, t.__dlpack__, t.cpu),
            lambda: other + t,
            lambda: other.copy_(t),
            lambda: other.__setitem__(..., t),
            lambda: t.__setitem__(0, 1),
            lambda: t.T,
            lambda: torch.cat([other, t]),
            lambda: torch.mm(other, other, out=t),
            lambda: F.linear(other, weight=t),
            lambda: pickle.dumps(t),
            lambda: copy.deepcopy(t),
            lambda: dist.all_reduce(t),
            lambda: dist.broadcast(t, 0),
            lambda: pool.all_reduce(t),
            lambda: pool.scope(t).__enter__(),
        ]
        with pool.scope() as scope:
            successor = scope.empty((4, 4)).fill_(5)
            for use in uses:
                with raises(LeaseError, f"the lease taken at {line}is used after its release"):
                    use()
            same(successor.clone(), torch.full((4, 4), 5.0))
    assert (t.shape, t.dtype, len(t)) == ((4, 4), torch.float32, 4)
    assert "which has ended" in f"{t}"


def check_what_gets_past_subclasses_is_refused_by_the_storage(w):
    with new_pool(w) as pool, pool.scope() as scope:
        t, line = scope.empty(4).zero_(), here()
        unguarded = t.as_subclass(torch.Tensor)
    assert SEALS or (torch.__version__ < "2.14" and not torch.version.cuda)
    for use in (unguarded.sum, lambda: torch.asarray(t, copy=True), lambda: w.blank(1).new_tensor(t)) * SEALS:
        with raises(RuntimeError, f"{line}is used after its release"):
            use()


def check_lease_that_cannot_grow_keeps_its_shape(w):
    large = w.blank(100, 2)
    with new_pool(w) as pool, pool.scope() as scope, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the resizing of an output
        whole = scope.empty((2, 4)).zero_()
        t = whole[1, ::2]
        for grow in (
            lambda: torch.add(large, 1, out=t),
            lambda: torch.max(large, 1, out=(t, torch.empty(0, dtype=torch.long, device=w.device))),
            lambda: t.resize_(100),
            lambda: t.resize_as_(large),
        ):
            with raises(RuntimeError, "not resizable"):
                grow()
            assert (t.shape, t.stride(), t.storage_offset()) == ((2,), (2,), 4)
        for grow in (torch.resize_as_, lambda t, _: t.addbmm_(large[None], large.T[None])):
            corner = whole[:1, :1]
            with raises(RuntimeError, "not resizable"):
                grow(corner, large)
            assert corner.shape == (1, 1)
        t.fill_(1)
        same(whole.clone(), torch.tensor([[0.0, 0, 0, 0], [1, 0, 1, 0]]))


def check_compiled_function_takes_a_lease(w):
    def function(a):
        return a[1], a * 2 + 1, a @ a

    with new_pool(w) as pool:
        compiled = torch.compile(function, backend="eager") if w.rank == 0 else function  # its import is slow
        for rank in range(2):
            with pool.scope() as scope:
                t = scope.empty((4, 4)).copy_(w.data(4, 4, rank=rank))
                results = compiled(t)
                for result, expected in zip(results, function(w.data(4, 4, rank=rank)), strict=True):
                    same(result, expected)
            for use in (results[0].sum, lambda t=t: compiled(t)):
                with raises(LeaseError, "is used after its release"):
                    use()


def check_copies_are_ordinary_tensors(w):
    with new_pool(w) as pool, pool.scope() as scope:
        t = scope.empty((2, 2)).fill_(3)
        copies = [t.clone(), t * 1, t.T.contiguous(), t.double().float(), t.sort()[0], t.to_sparse().to_dense()]
        copies += [copy.deepcopy(t), pickle.loads(pickle.dumps(t))]
        assert f"{t[0, 0]:.1f}" == "3.0"
        assert repr(t) == repr(copies[0])
    for each in copies:
        assert type(each) is torch.Tensor
        same(each, torch.full((2, 2), 3.0))


def check_other_subclasses_keep_their_turn(w):
    class Marked(torch.Tensor):
        pass

    pool = new_pool(w)
    with pool.scope() as scope:
        t, marked = scope.empty(2).zero_(), w.blank(2).as_subclass(Marked)
        assert type(t + marked) is type(marked + t) is Marked
        views = [t.view_as(marked), torch.add(marked, 1, out=t), torch.broadcast_tensors(marked, t)[1]]
        t += marked
        scope.escape(t)
    for view in (t, *views):
        view.sum()
    pool.release(t)
    for view in (t, *views):
        with raises(LeaseError, "used after its release"):
            view.sum()
    pool.close()


def check_backward_refuses_what_it_saved(w):
    weight = w.blank(4).requires_grad_()
    with new_pool(w) as pool:
        with pool.scope() as scope:
            t = scope.empty(4).fill_(2)
            (weight * t).sum().backward()
            late = (weight * t[:]).sum()
        same(weight.grad, torch.full((4,), 2.0))
        with raises(RuntimeError, "used after its release" if SEALS else "modified by an inplace operation"):
            late.backward()


@torch.inference_mode()
def check_attention_into_a_lease(w):
    with new_pool(w) as pool, new_group(w) as group:
        batch = Batch(w, group, [9, 30])
        with pool.scope() as scope:
            out, line = scope.empty((2, 12 // w.size, 64)), here()
            batch.verify(batch.attend(out=out).clone())
        with raises(LeaseError, f"out: the lease taken at {line}"):
            batch.attend(out=out)
