"""The small functions that generated source defines, where NumPy has none."""

_SOURCE = """
def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))

def relu(z):
    return np.maximum(z, 0)

def softplus(z):
    return np.logaddexp(0, z)

def leaky_relu(z, slope):
    return np.where(z > 0, z, slope * z)

def softmax(z, axis=None):
    e = np.exp(z - np.max(z, axis, keepdims=True, initial=np.finfo(z.dtype).min))
    return e / np.maximum(np.sum(e, axis, keepdims=True), 1)  # a row of -inf gives zeros

def logsumexp(z, axis=None, keepdims=False):
    return np.logaddexp.reduce(z, axis, keepdims=keepdims)

def log_softmax(z, axis=None):
    return z - np.logaddexp.reduce(z, axis, keepdims=True)

def one_hot(labels, classes):
    return 1.0 * (np.asarray(labels)[..., None] % classes == np.arange(classes))

def scatter(values, index, shape):
    out = np.zeros(shape)
    np.add.at(out, index, values)
    return out

def put(x, values, index):
    x = np.array(x)
    x[index] = values
    return x

def run_forward(op, /, *inputs, **options):
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
    return op.forward(*copies, **options)

def run_backward(op, dout, cache):
    from copy import deepcopy
    grads = op.backward(np.array(dout), deepcopy(cache))
    return grads if isinstance(grads, tuple | list) else [grads]

def run_rule(op, dout, out, *operands, **settings):
    if op.joint is None:
        return [rule and rule(dout, out, *operands, **settings) for rule in op.rules]
    return op.joint([True] * len(operands), dout, out, *operands, **settings)
"""

HELPERS = {code[len("def ") : code.index("(")]: code for code in _SOURCE.strip().split("\n\n")}
