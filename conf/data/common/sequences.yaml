# @package data
# The options of every sequence source.
train: null
val: null
test: null
# Without `val`, this share of the training examples is held out.
val_fraction: 0.1
featurizer: ${oc.select:model.featurizer,null}

# BIO, IOB1, BIOES, BILOU or BMES; auto to tell from the tags; null if they do not mark spans.
scheme: auto
# Hold the model to the scheme, in training and decoding.
constrain: true
# Score only well-formed spans, rather than read them as conlleval does.
strict_spans: false
# Above 0, also measure the 0/1 loss and the rank loss, which is exact up to this rank.
rank_limit: 0

# Most examples and most padded positions in a step, over all ranks; null for no limit.
# With `max_tokens`, examples of like length go together.
batch_size: 32
max_tokens: 1024
eval_max_tokens: 4096
