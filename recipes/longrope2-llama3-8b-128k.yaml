# LongRoPE2 (Shang et al., 2025) on Llama 3 8B. It has been planned, not run.
# Name your text with --set corpus.paths=PATH. The paper searches on ten PG19 books, and trains on 10
# billion tokens of RedPajama, StarCoder and FineWeb-Edu, a tenth of them short.
seed: 0

base:
  model: meta-llama/Meta-Llama-3-8B # gated: accept its licence, then `hf auth login`

corpus:
  paths: python-stdlib # a stand-in that lets `plan` work; it is far too short to run on

precision: bfloat16
target: 128k

ladder:
  - {length: 128k, steps: 1200} # 1,200 × 64 × 128k is the paper's 10 billion tokens

recovery: [8k]

search:
  rungs: longrope2 # one search, on the needle loss
  target: keep # long inputs use the map that was trained
  recovery: none # short inputs use the base's own map, in training and afterwards

train: # the rate, schedule and batch size are this recipe's choice
  learning_rate: 2e-5
  schedule: cosine
  batch_size: 64
  short_share: 0.1
  needle_share: 0

resources: # one node. For a cluster, see docs/scale.md
  devices: 8
  gpu_memory: 80
  sequence_parallel: 4
