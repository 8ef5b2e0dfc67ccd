"""Arithmetic cost, from a model's shape."""

from ropewalk.contracts.position import Architecture


def forward_flops(model: Architecture, length: int, scored: int) -> int:
    """The matmuls of a causal forward pass over `length` tokens that scores `scored` of them."""
    query_width = model.heads * model.geometry.head_dim
    projections = 2 * model.hidden_size * (query_width + model.kv_heads * model.geometry.head_dim)
    mlp = (2 if model.model_type == "gpt_neox" else 3) * model.hidden_size * model.intermediate_size
    attention = 2 * length * length * query_width  # scores and values, each over the causal half
    head = 2 * scored * model.hidden_size * model.vocab_size
    return model.layers * (2 * length * (projections + mlp) + attention) + head
