"""Maps PyTorch's reduce operations, for a given dtype, to the library's."""

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from tutti._library import Reduction
from tutti._plan import TYPES

_BY_NAME = {
    "SUM": Reduction.SUM,
    "PRODUCT": Reduction.PROD,
    "MAX": Reduction.MAX,
    "MIN": Reduction.MIN,
    "AVG": Reduction.AVG,
    "PREMUL_SUM": Reduction.PRE_MUL_SUM,
    "BAND": Reduction.AND,
    "BOR": Reduction.OR,
    "BXOR": Reduction.XOR,
}

# By the hash of a ReduceOp, which is the number of its kind and the quickest way to learn that.
REDUCTIONS = {int(getattr(ReduceOp.RedOpType, name)): reduction for name, reduction in _BY_NAME.items()}

# A bool travels as a byte, which must stay 0 or 1.
_FOR_BOOL = {
    Reduction.SUM: Reduction.MAX,
    Reduction.PROD: Reduction.MIN,
    **{r: r for r in (Reduction.MAX, Reduction.MIN, Reduction.AND, Reduction.OR, Reduction.XOR)},
}

# These treat real and imaginary parts independently.
_FOR_COMPLEX = (Reduction.SUM, Reduction.AVG, Reduction.PRE_MUL_SUM)

_WIDER = {
    torch.int16: torch.int32,
    torch.uint16: torch.uint32,
    torch.float8_e4m3fnuz: torch.float32,
    torch.float8_e5m2fnuz: torch.float32,
}


class Arithmetic:
    """How the library is to reduce tensors of one dtype."""

    __slots__ = ("dtype", "factor", "reduction", "scalar")

    def __init__(self, op: ReduceOp, dtype: torch.dtype) -> None:
        reduction = REDUCTIONS.get(hash(op))
        self.dtype = dtype  # in which the elements travel
        self.scalar = 0
        self.factor: Tensor | None = None  # by which the caller must first multiply its input
        if dtype is torch.bool:
            reduction = _FOR_BOOL.get(reduction) if reduction is not None else None
        elif dtype.is_complex:
            reduction = reduction if reduction in _FOR_COMPLEX else None
        elif dtype in _WIDER:
            self.dtype = _WIDER[dtype]
        elif dtype not in TYPES:
            reduction = None
        if reduction is None:
            raise ValueError(f"tutti: {op.op.name} is not defined for {dtype}")  # type: ignore[attr-defined]
        self.reduction = reduction
        if reduction is Reduction.PRE_MUL_SUM:
            self._take_factor(op.__getstate__()[1])  # type: ignore[index]

    def scaled(self, tensor: Tensor) -> Tensor:
        """Return the input that the library is to read in place of tensor."""
        if self.factor is None:
            return tensor
        return (tensor.data * self.factor).to(tensor.dtype)

    def _take_factor(self, factor: float | Tensor) -> None:
        if isinstance(factor, Tensor):
            # Reading its value would wait for its GPU, and a graph would keep the old one.
            self.factor, factor = factor.data.reshape(()), 1
        dtype = self.dtype.to_real()
        if not dtype.is_floating_point and not float(factor).is_integer():
            raise ValueError(f"tutti: PREMUL_SUM of {dtype} needs a whole factor, not {factor}")
        element = torch.tensor([factor], dtype=torch.float64, device="cpu").to(dtype)
        self.scalar = int.from_bytes(element.view(torch.uint8).tolist(), "little")
