"""PyTorch's spellings of array maths. Each is an error that gives NumPy's, which is ours."""

from typing import NoReturn

FUNCTIONS = {
    "tensor": "tg.Tensor",
    "from_numpy": "tg.Tensor",
    "cat": "tg.concatenate",
    "flatten": "x.reshape(len(x), -1) or nn.Flatten()",
    "clamp": "tg.clip",
    "gather": "tg.take_along_axis",
    "mm": "a @ b",
    "bmm": "a @ b",
    "utils": "tg.data.DataLoader",
    "autograd": "tg.grad, tg.gradcheck or tg.custom_op",
    **{name: f"np.{name}" for name in ("float32", "float64", "int64", "long")},
}


def misspelt(name: str, ours: str) -> AttributeError:
    return AttributeError(f"{name} is PyTorch's spelling. Here, write {ours}.")


class _Instead:
    # A `__getattr__` on Tensor would do the same, but slow down every other attribute.

    def __init__(self, ours: str) -> None:
        self.ours = ours

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, owner: type) -> NoReturn:
        raise misspelt(f".{self.name}", self.ours)


class PyTorchHabits:
    __slots__ = ()

    view = _Instead("x.reshape(...)")
    permute = _Instead("x.transpose(...)")
    t = _Instead("x.T")
    unsqueeze = _Instead("x[:, None] or tg.expand_dims(x, axis)")
    expand = _Instead("tg.broadcast_to(x, shape)")
    chunk = _Instead("tg.split(x, parts, axis)")
    gather = _Instead("tg.take_along_axis(x, indices, axis)")
    masked_fill = _Instead("tg.where(mask, value, x)")
    clamp = _Instead("x.clip(low, high)")
    pow = _Instead("x ** y")
    clone = _Instead("x.copy()")
    numel = _Instead("x.size")
    dim = _Instead("x.ndim")
    float = _Instead("x.astype(np.float32)")
    double = _Instead("x.astype(np.float64)")
    long = _Instead("x.astype(int)")
    to = _Instead("x.astype(dtype), or nothing for a device")
    cpu = _Instead("nothing: every tensor is on the CPU")
    contiguous = _Instead("nothing: reshape works on any tensor")
    retain_grad = _Instead("nothing: every tensor that you hold gets a .grad")
    add_ = _Instead("x += y")
    sub_ = _Instead("x -= y")
    mul_ = _Instead("x *= y")
    fill_ = _Instead("x[...] = value")
    copy_ = _Instead("x[...] = values")
    normal_ = _Instead("nn.init.normal_(x)")
    uniform_ = _Instead("nn.init.uniform_(x)")
