"""The small functions that generated source defines, where NumPy has none."""

HELPERS = {
    "sigmoid": """
def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))
""",
    "softplus": """
def softplus(z):
    return np.logaddexp(0, z)
""",
    "leaky_relu": """
def leaky_relu(z, slope):
    return np.where(z > 0, z, slope * z)
""",
    "softmax": """
def softmax(z, axis):
    peak = np.max(z, axis, keepdims=True, initial=np.finfo(float).min)
    e = np.exp(z - peak)
    return e / np.maximum(np.sum(e, axis, keepdims=True), 1)  # a row of -inf gives zeros
""",
    "logsumexp": """
def logsumexp(z, axis, keepdims=False):
    return np.logaddexp.reduce(z, axis, keepdims=keepdims)
""",
    "log_softmax": """
def log_softmax(z, axis):
    return z - np.logaddexp.reduce(z, axis, keepdims=True)
""",
    "normal_cdf": """
def normal_cdf(z):
    from math import erfc

    return np.vectorize(erfc, [float])(-z / np.sqrt(2)) / 2
""",
    "one_hot": """
def one_hot(labels, classes):
    return 1.0 * (np.asarray(labels)[..., None] % classes == np.arange(classes))
""",
    "scatter": """
def scatter(values, index, shape):
    out = np.zeros(shape)
    np.add.at(out, index, values)
    return out
""",
    "put": """
def put(x, values, index):
    x = np.array(x)
    x[index] = values
    return x
""",
    "run_forward": """
def run_forward(op, *inputs, **options):
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
    return op.forward(*copies, **options)
""",
    "run_backward": """
def run_backward(op, dout, cache):
    grads = op.backward(np.array(dout), cache)
    return grads if isinstance(grads, tuple | list) else [grads]
""",
    "run_rule": """
def run_rule(op, dout, out, *operands, **settings):
    if op.joint is None:
        return [rule(dout, out, *operands, **settings) for rule in op.rules]
    return op.joint([True] * len(operands), dout, out, *operands, **settings)
""",
}
