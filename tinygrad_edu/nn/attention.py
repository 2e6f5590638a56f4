"""Attention, and the transformer encoder built from it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu.creation import Type
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn import init
from tinygrad_edu.nn.activations import gelu, relu
from tinygrad_edu.nn.containers import ModuleList
from tinygrad_edu.nn.layers import (
    Dropout,
    Linear,
    check_broadcasts,
    checked_probability,
    dropout,
    linear,
    new_parameter,
)
from tinygrad_edu.nn.module import Module
from tinygrad_edu.nn.normalization import LayerNorm
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.activations import softmax
from tinygrad_edu.ops.logic import where
from tinygrad_edu.ops.products import matmul
from tinygrad_edu.ops.shape import astype, reshape, transpose


def _additive(mask: Array, dtype: np.dtype[Any], true_blocks: bool) -> Array:
    """A mask as numbers to add to the scores."""
    mask = operand(mask)
    if mask.dtype == np.bool_:
        blocked, free = dtype.type(-np.inf), dtype.type(0)
        return where(mask, blocked, free) if true_blocks else where(mask, free, blocked)
    if mask.dtype.kind != "f":
        raise TypeError(
            f"An attention mask holds booleans, or floats to add to the scores, not {mask.dtype}. "
            "Use .astype(bool)."
        )
    return mask if mask.dtype == dtype else astype(mask, dtype)


def _attention_weights(
    query: Array, key: Array, mask: Array, dropout_p: float, is_causal: bool, scale: float | None
) -> Array:
    scores = matmul(query * float(query.shape[-1] ** -0.5 if scale is None else scale), key.mT)
    if is_causal:
        scores = scores + _additive(np.tri(*scores.shape[-2:], dtype=bool), scores.dtype, False)
    if mask is not None:
        check_broadcasts("attention mask", mask, scores.shape)
        scores = scores + _additive(mask, scores.dtype, true_blocks=False)
    return dropout(softmax(scores), dropout_p)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Array:
    """softmax(Q Kᵀ / √E + mask) V, for query (..., L, E), key (..., S, E) and value (..., S, Ev).

    In a boolean mask, True means "may attend". A query that may attend to nothing gives zeros.
    """
    q, k, v = operand(query), operand(key), operand(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "Attention needs query (..., L, E), key (..., S, E) and value (..., S, Ev), not "
            f"{q.shape}, {k.shape} and {v.shape}."
        )
    return matmul(_attention_weights(q, k, attn_mask, dropout_p, is_causal, scale), v)


class MultiheadAttention(Module):
    """Attention in `num_heads` subspaces, on sequences (L, N, E), or (N, L, E) if `batch_first`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        dtype: Type = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must divide into num_heads={num_heads}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = checked_probability(dropout), batch_first
        self.in_proj_weight = new_parameter((3 * embed_dim, embed_dim), dtype)
        init.xavier_uniform_(self.in_proj_weight)
        self.in_proj_bias = new_parameter((3 * embed_dim,), dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _heads(self, x: Array, role: int) -> Array:
        """Projects the query (role 0), key (1) or value (2) to (N, heads, length, head_dim)."""
        own = slice(role * self.embed_dim, (role + 1) * self.embed_dim)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[own]
        y = linear(x, self.in_proj_weight[own], bias)
        if x.ndim == 2:
            return transpose(reshape(y, (1, len(y), self.num_heads, self.head_dim)), (0, 2, 1, 3))
        y = reshape(y, (*y.shape[:2], self.num_heads, self.head_dim))
        return transpose(y, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _mask(self, attn_mask: Array, padding: Array, q: Array, k: Array, batched: bool) -> Array:
        """Both masks as one to add to the scores, or None."""
        (batch, heads, queries, _), keys, mask = q.shape, k.shape[2], None
        if attn_mask is not None:
            mask = _additive(attn_mask, q.dtype, true_blocks=True)
            if mask.shape == (batch * heads, queries, keys):
                mask = reshape(mask, (batch, heads, queries, keys))
            elif mask.shape != (queries, keys):
                raise ValueError(
                    f"attn_mask must be {(queries, keys)} or {(batch * heads, queries, keys)}, not "
                    f"{mask.shape}. This layer has batch_first={self.batch_first}."
                )
        if padding is not None:
            padding = _additive(padding, q.dtype, true_blocks=True)
            if padding.shape != (wanted := (batch, keys) if batched else (keys,)):
                raise ValueError(
                    f"key_padding_mask must be {wanted}, not {padding.shape}. This layer has "
                    f"batch_first={self.batch_first}."
                )
            padding = reshape(padding, (batch, 1, 1, keys))
            mask = padding if mask is None else mask + padding
        return mask

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array = None,
        need_weights: bool = True,
        attn_mask: Array = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array]:
        """The output, and the weights (N, L, S) or None. In these masks True means "ignore"."""
        inputs = query, key, value = operand(query), operand(key), operand(value)
        batched, batch_axis = query.ndim == 3, 0 if self.batch_first else 1
        if (
            {x.ndim for x in inputs} not in ({2}, {3})
            or {x.shape[-1] for x in inputs} != {self.embed_dim}
            or key.shape != value.shape
            or (batched and query.shape[batch_axis] != key.shape[batch_axis])
        ):
            of_query, of_key = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"MultiheadAttention needs query ({of_query}, {self.embed_dim}), and key and "
                f"value ({of_key}, {self.embed_dim}), with or without the batch axis N, not "
                f"{', '.join(map(describe, inputs))}."
            )
        q, k, v = (self._heads(x, role) for role, x in enumerate(inputs))
        mask = self._mask(attn_mask, key_padding_mask, q, k, batched)
        weights = _attention_weights(q, k, mask, self.dropout * self.training, is_causal, None)
        order = (2, 0, 1, 3) if batched and not self.batch_first else (0, 2, 1, 3)
        out = self.out_proj(reshape(transpose(matmul(weights, v), order), query.shape))
        if not need_weights:
            return out, None
        weights = reductions.mean(weights, 1) if average_attn_weights else weights
        return out, weights if batched else weights[0]


class TransformerEncoderLayer(Module):
    """Self-attention and then an MLP, each with a residual connection and a LayerNorm."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Array], Array] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Type = None,
    ) -> None:
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(
                f"activation must be 'relu', 'gelu' or a function, not {activation!r}."
            )
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = (
            activation if callable(activation) else {"relu": relu, "gelu": gelu}[activation]
        )
        self.norm_first = norm_first

    def forward(
        self,
        src: Array,
        src_mask: Array = None,
        src_key_padding_mask: Array = None,
        is_causal: bool = False,
    ) -> Array:
        """The masks are as in `MultiheadAttention`."""

        def attend(x: Array) -> Array:
            out, _ = self.self_attn(
                x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal
            )
            return self.dropout1(out)

        def feed_forward(x: Array) -> Array:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = src
        for norm, part in (self.norm1, attend), (self.norm2, feed_forward):
            x = x + part(norm(x)) if self.norm_first else norm(x + part(x))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer` in a row, and then `norm`, if there is one."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Array,
        mask: Array = None,
        src_key_padding_mask: Array = None,
        is_causal: bool = False,
    ) -> Array:
        """The masks are as in `MultiheadAttention`."""
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
