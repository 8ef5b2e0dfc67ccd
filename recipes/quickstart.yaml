# pythia-14m from 2,048 tokens to 8,192, in minutes on two CPU cores. The model is the only download.
seed: 0

base:
  model: EleutherAI/pythia-14m

corpus:
  paths: python-stdlib # the long source files of the running Python's standard library

target: 8k

ladder:
  - {length: 4k, steps: 30}
  - {length: 8k, steps: 130, sequence_length: 4k, positions: skipped} # its whole window, at a third of the cost

recovery: [2k] # requests this short get a map of their own

search:
  rungs: {objective: perplexity, documents: 1, passes: 12}
  target: {documents: 1, passes: 12}
  recovery: {passes: 12}

train:
  learning_rate: 5e-5
  warmup_steps: 5
  short_share: 0.34 # short text under the base's own map, so that short context is kept
  short_length: 512 # this model learns to copy a key from many examples, and short ones are cheap
  needles: 5
  needle_weight: 0.25

evaluation:
  minutes: 0.05 # a sample of the surface at each length

resources:
  checkpoint_minutes: 1
