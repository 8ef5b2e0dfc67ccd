# LongRoPE (Ding et al., 2024) on Mistral 7B, with the paper's settings. It has been planned, not run.
# Name your text with --set corpus.paths=PATH. The paper trains on Together's Long-Data-Collections and
# searches on PG19 and Books3. The search and test splits each need a document of 2,097,152 tokens.
seed: 0

base:
  model: mistralai/Mistral-7B-v0.1 # its 4,096-token sliding window is removed, and the manifest says so
  window: 8k # the length that it was trained on; its config says 32k

corpus:
  paths: python-stdlib # a stand-in that lets `plan` work; it is far too short to run on

precision: bfloat16
target: 2048k

ladder: # both windows are trained on 16k sequences
  - {length: 128k, steps: 400, sequence_length: 16k}
  - {length: 256k, steps: 400, sequence_length: 16k}

recovery: [4k, 8k]

search: # with start_tokens the release runs through ropewalk.load, and cannot be exported
  rungs: {strategy: evolution, documents: 5, start_tokens: true}
  target: # past 512k the paper halves its population and uses three documents
    {strategy: evolution, documents: 3, start_tokens: true, population: 32, mutations: 8, crossovers: 8, parents: 16}
  recovery: {strategy: evolution, documents: 5, start_tokens: true}

train:
  learning_rate: 1e-6
  schedule: constant
  batch_size: 64
  short_share: 0 # the paper trains on long text alone
  needle_share: 0

evaluation:
  documents: 20

resources: # one node. For a cluster, see docs/scale.md
  devices: 8
  gpu_memory: 80
