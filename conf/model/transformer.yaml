# For words: any Hugging Face encoder. Needs the extra `huggingface`, and a rate near 1e-4.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Subwords
  # A model on the Hugging Face Hub, or a folder.
  name: distilbert/distilbert-base-uncased
  window: 512
  max_pieces: 16
encoder:
  _target_: m3n_torch.nn.encoders.Transformer
  dropout: 0.1
  # A number also freezes the embeddings; null trains everything.
  frozen_layers: null
