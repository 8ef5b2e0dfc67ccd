# `dvc repro` hands over to Ropewalk, which decides by content what is stale. Releases are not outs
# of this stage, because DVC deletes outs before it reruns: they have their own repository, releases/.
stages:
  quickstart:
    cmd: PATH="$PATH:.venv/bin" ropewalk run quickstart
    always_changed: true
    params:
      - recipes/quickstart.yaml:
    metrics:
      - metrics.json:
          cache: false
plots:
  - perplexity:
      x: length
      y: {by-length.json: [perplexity, base_perplexity]}
  - passkeys:
      x: length
      y: {by-length.json: [passkey_accuracy, base_passkey_accuracy]}
