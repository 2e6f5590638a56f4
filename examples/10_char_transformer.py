"""A character transformer that learns a list of names or words, and makes up more.

Without --data, it learns the words of the help text that comes with Python.
"""

import re
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np
from common import command_line, compiled, show
from tqdm import trange

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.data import DataLoader, TensorDataset
from tinygrad_edu.optim.lr_scheduler import CosineAnnealingLR, LinearLR

EDGE, PADDING = 0, -100  # the token before and after each word; the label that losses ignore
LONGEST, BATCH = 100, 64


def read_words(path):
    """Each word once, so that none that is held out is also trained on."""
    if path is None:
        return sorted(set(re.findall(r"\b[a-z]{3,15}\b", " ".join(topics.values()))))
    try:
        words = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"Cannot read {path} as UTF-8 text: {error}") from None
    for number, word in enumerate(words, 1):
        if len(word) > LONGEST:
            raise SystemExit(f"{path}, line {number}: a word may have up to {LONGEST} characters.")
    return sorted(set(words) - {""})


def encode(words, alphabet):
    """For each position in each word, the token there and the token that comes next."""
    token = {letter: i for i, letter in enumerate(alphabet)}
    inputs = np.full((len(words), max(map(len, words)) + 1), EDGE)
    targets = np.full_like(inputs, PADDING)
    for row, word in enumerate(words):
        tokens = [token[letter] for letter in word]
        inputs[row, : len(word) + 1] = [EDGE, *tokens]
        targets[row, : len(word) + 1] = [*tokens, EDGE]
    return inputs, targets


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attention(h, h, h, need_weights=False, is_causal=True)[0]
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, tokens, length, width=64, heads=4, depth=2):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.position = nn.Parameter(tg.randn(length, width))
        self.blocks = nn.Sequential(*[Block(width, heads) for _ in range(depth)])
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, tokens))

    def forward(self, inputs):
        x = self.embedding(inputs) + self.position[: inputs.shape[1]]
        return self.head(self.blocks(x))


def loss_of(model, inputs, targets, reduction="mean"):
    logits = model(inputs).reshape(targets.size, -1)
    return nn.functional.cross_entropy(logits, targets.ravel(), reduction=reduction)


@tg.no_grad()
def evaluate(model, inputs, targets):
    batches = DataLoader(TensorDataset(inputs, targets), batch_size=256)
    total = sum(loss_of(model, *batch, reduction="sum").item() for batch in batches)
    return total / np.sum(targets != PADDING)


def bigram_loss(training, held_out, tokens):
    """The loss of a table that counts which token follows which."""
    pairs, held_out_pairs = ((x[y != PADDING], y[y != PADDING]) for x, y in (training, held_out))
    counts = np.ones((tokens, tokens))
    np.add.at(counts, pairs, 1)
    return -np.log(counts / counts.sum(axis=1, keepdims=True))[held_out_pairs].mean()


def train(model, training, held_out, steps):
    """Returns a row of (step, training loss, held-out loss) for each tenth of the way."""
    optimizer = tg.optim.AdamW(model.parameters(), lr=0.005, betas=(0.9, 0.99), weight_decay=0.1)
    schedules = LinearLR(optimizer, 0.01, total_iters=50), CosineAnnealingLR(optimizer, steps)

    @compiled
    def step(inputs, targets):
        optimizer.zero_grad()
        loss = loss_of(model, inputs, targets)
        loss.backward()
        tg.optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    dataset, recent, curve = TensorDataset(*training), [], []
    for i in (bar := trange(1, steps + 1, desc="steps", disable=None)):
        recent.append(step(*dataset[tg.randint(0, len(dataset), BATCH).numpy()]).item())
        for schedule in schedules:
            schedule.step()
        if len(recent) >= steps / 10 or i == steps:
            curve.append((i, np.mean(recent), evaluate(model, *held_out)))
            bar.set_postfix(held_out=f"{curve[-1][2]:.3f}")
            recent.clear()
    return np.array(curve)


@tg.no_grad()
def sample(model, alphabet, count):
    tokens = np.full((count, 1), EDGE)
    for _ in model.position:
        cumulative = model(tokens)[:, -1].softmax().cumsum(axis=1)
        drawn = (cumulative[:, :-1] < tg.rand(count, 1)).sum(axis=1)
        tokens = np.column_stack([tokens, drawn.numpy()])
    return ["".join(alphabet[i] for i in row[1:]).partition("\n")[0] for row in tokens]


def main(argv=None):
    parser = command_line(__doc__, data="a text file with one name or word on each line")
    parser.add_argument("--steps", type=int, help="default: 10 passes over the words, up to 3000")
    arguments = parser.parse_args(argv)
    words = read_words(arguments.data)
    if len(words) < 10:
        parser.error(f"{len(words)} different words are too few. Give 10 or more, one to a line.")
    steps = min(3000, 10 * len(words) // BATCH) if arguments.steps is None else arguments.steps
    if steps < 1:
        parser.error("--steps must be 1 or more.")

    tg.manual_seed(0)
    alphabet = ["\n", *sorted(set("".join(words)))]
    inputs, targets = encode([words[i] for i in tg.randperm(len(words)).tolist()], alphabet)
    n = min(len(words) // 10, 5000)
    training, held_out = (inputs[n:], targets[n:]), (inputs[:n], targets[:n])
    model = Transformer(len(alphabet), inputs.shape[1]).astype(np.float32)
    curve = train(model, training, held_out, steps)

    loss, bigram = curve[-1, 2], bigram_loss(training, held_out, len(alphabet))
    print(f"Loss on {n} words held out of {len(words)}: {loss:.3f} (a bigram table: {bigram:.3f})")
    print("Samples:", ", ".join(filter(None, sample(model, alphabet, 20))))
    axes = plt.figure(figsize=(7, 4.5)).add_subplot(xlabel="step", ylabel="loss per character")
    axes.plot(curve[:, 0], curve[:, 1:], "o-", label=["training", "held out"])
    axes.axhline(bigram, color="black", linestyle=":", label="bigram table, held out")
    axes.legend()
    show(arguments.save)
    return loss, bigram


if __name__ == "__main__":
    main()
