"""The ops, one file per family, each forward beside its rule. Nothing here knows of Tensor."""
