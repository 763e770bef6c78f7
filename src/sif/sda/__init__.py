"""The paper's Semantic Divergence Attack: a thief's filter in front of a stolen model."""
