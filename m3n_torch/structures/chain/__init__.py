from m3n_torch.structures.chain.chain import Chain

__all__ = ["Chain"]
