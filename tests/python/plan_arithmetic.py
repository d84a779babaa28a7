"""What a rank holds of a published model, worked out from its config.json with no help from Baton."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil

FINER_SIZES = ("mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp")


@dataclass(frozen=True)
class Weight:
    rows: int
    columns: int = 1
    # The size that cuts it, and along which axis.
    cut: tuple[str, str] | None = None
    kind: str = "other"
    element_bytes: int = 2


def rows_by(size, rows, columns=1, kind="linear"):
    return Weight(rows, columns, (size, "rows"), kind if columns > 1 else "other")


def columns_by(size, rows, columns, kind="linear"):
    return Weight(rows, columns, (size, "columns"), kind)


def linear(rows, columns):
    return Weight(rows, columns, kind="linear")


@dataclass
class Arithmetic:
    config: dict
    weights: Counter = field(default_factory=Counter)

    def __post_init__(self):
        self.config = c = self.config.get("text_config", self.config)
        self.family, self.hidden = c["model_type"], c["hidden_size"]
        self.experts = c.get("n_routed_experts") or c.get("num_experts") or c.get("num_local_experts", 0)
        self.method = c.get("quantization_config", {}).get("quant_method")
        layers = range(c["num_hidden_layers"])
        self.moe_layers = [n for n in layers if self.experts and n >= c.get("first_k_dense_replace", 0)]
        self.tied = c.get("tie_word_embeddings", False)
        self.weights.update(
            [Weight(self.hidden), Weight(c["vocab_size"], self.hidden, ("embedding_tp", "words"))]
        )
        if not self.tied:
            self.weights.update([Weight(c["vocab_size"], self.hidden, ("lm_head_tp", "words"))])
        for layer in layers:
            mlp = self._moe() if layer in self.moe_layers else self._mlp("mlp_tp", c["intermediate_size"])
            self.weights.update([Weight(self.hidden), Weight(self.hidden), *self._attention(layer), *mlp])

    @property
    def parameters(self):
        return sum(
            count * weight.rows * weight.columns * (self.experts if weight.kind == "expert" else 1)
            for weight, count in self.weights.items()
        )

    @property
    def update(self):
        packed = self.method == "compressed-tensors"
        return {"restore": packed, "finalize": packed or self.method is None}

    def rank(self, rank, parallel):
        """Its `bytes` and `experts`."""
        sizes = {"tp": 1, "ep": 1} | dict.fromkeys(FINER_SIZES, parallel.get("tp", 1)) | parallel
        experts = self._experts_of(rank % sizes["ep"], sizes["ep"], sizes.get("expert_placement"))
        total = 0
        for weight, count in self.weights.items():
            routed = weight.kind == "expert"
            whole = weight.cut is None or (routed and sizes["ep"] > 1)
            rows, columns = (weight.rows, weight.columns) if whole else self._piece(weight, rank, sizes)
            payload, scales = self._stored(weight, rows, columns)
            total += count * (payload * len(experts) + scales * self.experts if routed else payload + scales)
        return {"bytes": total, "experts": experts}

    def _experts_of(self, rank, size, placement):
        if placement == "round_robin":
            return list(range(rank, self.experts, size))
        each, extra = divmod(self.experts, size)
        first = rank * each + min(rank, extra)
        return list(range(first, first + each + (rank < extra)))

    def _piece(self, weight, rank, sizes):
        name, axis = weight.cut
        size = sizes[name]
        if axis == "words":
            share = ceil(weight.rows / 64) * 64 // size
            return max(0, min(share, weight.rows - rank % size * share)), weight.columns
        if axis == "kv_heads":
            size = min(size, self.config["num_key_value_heads"])
        return (
            (weight.rows, weight.columns // size)
            if axis == "columns"
            else (weight.rows // size, weight.columns)
        )

    def _stored(self, weight, rows, columns):
        """The payload's bytes, and those of the scales and the shape."""
        if self.method == "fp8" and weight.kind != "other":
            return rows * columns, 4 * ceil(rows / 128) * ceil(columns / 128)
        # The one such config here leaves out all but the routed experts, which are int4 in groups of 32.
        if self.method == "compressed-tensors" and weight.kind == "expert":
            return rows * columns // 2, 2 * rows * columns // 32 + 16
        return rows * columns * weight.element_bytes, 0

    def _mlp(self, size, width, kind="linear"):
        return [*2 * [rows_by(size, width, self.hidden, kind)], columns_by(size, self.hidden, width, kind)]

    def _moe(self):
        c = self.config
        width = c.get("moe_intermediate_size") or c["intermediate_size"]
        weights = [Weight(self.experts, self.hidden), *self._mlp("tp", width, "expert")]
        if "n_routed_experts" in c:
            weights += [
                Weight(self.experts, element_bytes=4),
                *self._mlp("tp", width * c["n_shared_experts"]),
            ]
        if "shared_expert_intermediate_size" in c:
            weights += [Weight(1, self.hidden), *self._mlp("tp", c["shared_expert_intermediate_size"])]
        return weights

    def _attention(self, layer):
        c = self.config
        if "kv_lora_rank" in c:
            return self._latent_attention() + (self._indexer() if "index_n_heads" in c else [])
        if "layer_types" in c and c["layer_types"][layer] == "linear_attention":
            return self._linear_attention()
        head = c.get("head_dim") or self.hidden // c["num_attention_heads"]
        query, key = c["num_attention_heads"] * head, c["num_key_value_heads"] * head
        weights = [
            rows_by("tp", query * (2 if c.get("attn_output_gate") else 1), self.hidden),
            *2 * [Weight(key, self.hidden, ("tp", "kv_heads"), "linear")],
            columns_by("o_proj_tp", self.hidden, query),
        ]
        if c.get("attention_bias") or self.family == "qwen2":
            weights += [rows_by("tp", query), *2 * [Weight(key, 1, ("tp", "kv_heads"))]]
        return weights + (2 * [Weight(head)] if self.family.startswith("qwen3") else [])

    def _latent_attention(self):
        c = self.config
        heads, query, latent = c["num_attention_heads"], c["q_lora_rank"], c["kv_lora_rank"]
        plain, rotary, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
        return [
            linear(query, self.hidden),
            Weight(query),
            rows_by("tp", heads * (plain + rotary), query),
            linear(latent + rotary, self.hidden),
            Weight(latent),
            rows_by("tp", heads * (plain + value), latent),
            columns_by("o_proj_tp", self.hidden, heads * value),
        ]

    def _indexer(self):
        c = self.config
        heads, head = c["index_n_heads"], c["index_head_dim"]
        projections = [linear(heads * head, c["q_lora_rank"]), linear(head, self.hidden)]
        return [*projections, Weight(head), Weight(head), Weight(heads, self.hidden)]

    def _linear_attention(self):
        c = self.config
        heads, head = c["linear_num_value_heads"], c["linear_value_head_dim"]
        mixed = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + heads * head
        return [
            linear(mixed, self.hidden),
            Weight(mixed, c["linear_conv_kernel_dim"]),
            linear(heads * head, self.hidden),
            *2 * [Weight(heads, self.hidden), Weight(heads)],
            Weight(head),
            linear(self.hidden, heads * head),
        ]
