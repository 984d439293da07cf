# A stage's code deps are exactly the files that it imports, so an edit reruns only what it can change.
# tests/test_dvc_yaml.py holds them to that.

vars:
  # The project's own Python, even when its environment is not activated.
  - venv: PATH="$DVC_ROOT/.venv/bin:$PATH"

plots:
  - Validation win-rate:
      x: step
      y: {outputs/plots/validation.csv: validation_win_rate}
  - Validation loss:
      x: step
      y: {outputs/plots/validation.csv: validation_loss}
  - Training win-rate:
      x: step
      y: {outputs/plots/training.csv: train_win_rate}
  - Training loss:
      x: step
      y: {outputs/plots/training.csv: train_loss}
  - Challenger against base, by sample:
      template: scatter
      x: base_loss
      y: {outputs/plots/samples.csv: loss}

# From last to first, because `dvc exp show` orders its columns by this, and the win-rates should lead.
stages:
  report:
    cmd: ${venv} python -m stages.report
    deps:
      - outputs/check/params.json
      - outputs/fetch
      - outputs/snapshot
      - outputs/tokens
      - outputs/model
      - outputs/plots/training.csv
      - outputs/plots/validation.csv
      - outputs/evaluation
      - outputs/benchmark
      - metrics/check.json
      - metrics/fetch.json
      - metrics/snapshot.json
      - metrics/encode.json
      - metrics/encode_suites.json
      - metrics/base_losses.json
      - metrics/train.json
      - metrics/evaluate.json
      - metrics/benchmark.json
      - outputs/runs/check.json
      - outputs/runs/fetch.json
      - outputs/runs/snapshot.json
      - outputs/runs/encode.json
      - outputs/runs/encode_suites.json
      - outputs/runs/base_losses.json
      - outputs/runs/train.json
      - outputs/runs/evaluate.json
      - outputs/runs/benchmark.json
      - stages/__init__.py
      - stages/report.py
      - stages/data/__init__.py
      - stages/data/samples.py
      - stages/data/sources.py
      - stages/reporting/__init__.py
      - stages/reporting/charts.py
      - stages/reporting/funnel.py
      - stages/reporting/groups.py
      - stages/reporting/page.py
      - stages/reporting/registry.py
      - stages/reporting/results.py
      - stages/reporting/row.py
      - stages/reporting/summary.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/tracking
      - stages/runtime/work.py
      - stages/scoring/__init__.py
      - stages/scoring/pins.py
      - stages/scoring/tokens.py
      - stages/scoring/wins.py
      - stages/suites/__init__.py
      - stages/suites/params.py
      - stages/suites/showing.py
      - stages/suites/suite.py
      - stages/training/__init__.py
      - stages/training/privacy/__init__.py
      - stages/training/privacy/statement.py
    outs:
      - outputs/report
      # An uncached output keeps DVC from restoring this stage, so each experiment gets its row in MLflow.
      - outputs/runs/report.json: {cache: false}

  evaluate:
    cmd: ${venv} python -m stages.evaluate
    params: [margin, device]
    deps:
      - outputs/check/base.json
      - outputs/check/evaluate.json
      - outputs/check/team.json
      - outputs/model
      - outputs/snapshot/validation.parquet
      - outputs/snapshot/test.parquet
      - outputs/tokens/validation.arrow
      - outputs/tokens/test.arrow
      - outputs/base_losses/validation.parquet
      - outputs/base_losses/test.parquet
      - stages/__init__.py
      - stages/evaluate.py
      - stages/data/__init__.py
      - stages/data/samples.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/launching
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/team.py
      - stages/runtime/tracking
      - stages/scoring/__init__.py
      - stages/scoring/base_table.py
      - stages/scoring/chat.py
      - stages/scoring/engine
      - stages/scoring/examples.py
      - stages/scoring/loss_cache.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/template_probes.py
      - stages/scoring/tokenizer.py
      - stages/scoring/tokens.py
      - stages/scoring/verdict.py
      - stages/scoring/wins.py
    outs:
      - outputs/evaluation
      - outputs/plots/samples.csv
      - outputs/runs/evaluate.json
    metrics:
      - metrics/evaluate.json: {cache: false}

  train:
    cmd: ${venv} python -m stages.train
    params: [margin, device, train]
    deps:
      - outputs/check/start.json
      - outputs/check/base_phases.json
      - outputs/suites/training.json
      - outputs/tokens/train.arrow
      - outputs/tokens/validation.arrow
      - outputs/base_losses/train.parquet
      - outputs/base_losses/validation.parquet
      - stages/__init__.py
      - stages/train.py
      - stages/data/__init__.py
      - stages/data/duplicates/__init__.py
      - stages/data/duplicates/fingerprints.py
      - stages/data/duplicates/minhash.py
      - stages/data/duplicates/neighbours.py
      - stages/data/lineage.py
      - stages/data/samples.py
      - stages/data/sources.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/interrupts.py
      - stages/runtime/launching
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/slices.py
      - stages/runtime/team.py
      - stages/runtime/tracking
      - stages/runtime/work.py
      - stages/scoring/__init__.py
      - stages/scoring/base_table.py
      - stages/scoring/engine
      - stages/scoring/loss_cache.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/tokenizer.py
      - stages/scoring/tokens.py
      - stages/scoring/wins.py
      - stages/suites/__init__.py
      - stages/suites/choices.py
      - stages/suites/generation.py
      - stages/suites/metrics.py
      - stages/suites/params.py
      - stages/suites/running.py
      - stages/suites/suite.py
      - stages/suites/text_metrics.py
      - stages/suites/words.py
      - stages/training
    outs:
      - outputs/model
      - outputs/checkpoints
      - outputs/plots/training.csv
      - outputs/plots/validation.csv
      - outputs/runs/train.json
    metrics:
      - metrics/train.json: {cache: false}

  benchmark:
    cmd: ${venv} python -m stages.benchmark
    params: [device, score_precision]
    deps:
      - outputs/check/base.json
      - outputs/model
      - outputs/suites/all.json
      - outputs/suites/in_training_data.json
      - stages/__init__.py
      - stages/benchmark.py
      - stages/data/__init__.py
      - stages/data/samples.py
      - stages/data/sources.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/team.py
      - stages/runtime/tracking
      - stages/scoring/__init__.py
      - stages/scoring/engine
      - stages/scoring/loss_cache.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/tokenizer.py
      - stages/scoring/tokens.py
      - stages/scoring/wins.py
      - stages/suites/__init__.py
      - stages/suites/choices.py
      - stages/suites/contest.py
      - stages/suites/generation.py
      - stages/suites/metrics.py
      - stages/suites/params.py
      - stages/suites/running.py
      - stages/suites/showing.py
      - stages/suites/suite.py
      - stages/suites/text_metrics.py
      - stages/suites/words.py
    outs:
      - outputs/benchmark
      - outputs/runs/benchmark.json
    metrics:
      - metrics/benchmark.json: {cache: false}

  base_losses:
    cmd: ${venv} python -m stages.base_losses
    params: [device, score_precision]
    deps:
      - outputs/check/base.json
      - outputs/check/privacy.json
      - outputs/check/score_train.json
      - outputs/check/team.json
      - outputs/tokens/train.arrow
      - outputs/tokens/validation.arrow
      - outputs/tokens/test.arrow
      - stages/__init__.py
      - stages/base_losses.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/launching
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/team.py
      - stages/runtime/tracking
      - stages/scoring/__init__.py
      - stages/scoring/base_table.py
      - stages/scoring/engine
      - stages/scoring/loss_cache.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/tokens.py
    outs:
      - outputs/base_losses
      - outputs/runs/base_losses.json
    metrics:
      - metrics/base_losses.json: {cache: false}

  encode_suites:
    cmd: ${venv} python -m stages.encode_suites
    params: [model]
    deps:
      - outputs/check/suites.json
      - outputs/check/privacy.json
      - outputs/check/base.json
      - outputs/check/start.json
      - outputs/snapshot/train.parquet
      - outputs/snapshot/validation.parquet
      - stages/__init__.py
      - stages/encode_suites.py
      - stages/data/__init__.py
      - stages/data/dropped.py
      - stages/data/reading/__init__.py
      - stages/data/reading/csv_rows.py
      - stages/data/reading/files.py
      - stages/data/reading/hub.py
      - stages/data/reading/json_rows.py
      - stages/data/reading/messages.py
      - stages/data/reading/rows.py
      - stages/data/reading/shapes.py
      - stages/data/samples.py
      - stages/data/sources.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/tracking
      - stages/scoring/__init__.py
      - stages/scoring/chat.py
      - stages/scoring/matching.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/template_probes.py
      - stages/scoring/tokenizer.py
      - stages/scoring/tokens.py
      - stages/suites/__init__.py
      - stages/suites/encoding.py
      - stages/suites/overlap.py
      - stages/suites/params.py
      - stages/suites/preparing.py
      - stages/suites/reading.py
      - stages/suites/sources.py
      - stages/suites/suite.py
      - stages/suites/words.py
    outs:
      - outputs/suites
      - outputs/runs/encode_suites.json
    metrics:
      - metrics/encode_suites.json: {cache: false}

  encode:
    cmd: ${venv} python -m stages.encode
    params: [model]
    deps:
      - outputs/check/base.json
      - outputs/check/start.json
      - outputs/snapshot/train.parquet
      - outputs/snapshot/validation.parquet
      - outputs/snapshot/test.parquet
      - outputs/snapshot/origins.parquet
      - outputs/check/privacy.json
      - stages/__init__.py
      - stages/encode.py
      - stages/data/__init__.py
      - stages/data/dropped.py
      - stages/data/duplicates/__init__.py
      - stages/data/duplicates/fingerprints.py
      - stages/data/duplicates/minhash.py
      - stages/data/duplicates/neighbours.py
      - stages/data/lineage.py
      - stages/data/samples.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/tracking
      - stages/runtime/workers.py
      - stages/scoring/__init__.py
      - stages/scoring/chat.py
      - stages/scoring/matching.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/scoring/sifting.py
      - stages/scoring/template_probes.py
      - stages/scoring/tokenizer.py
      - stages/scoring/tokens.py
    outs:
      - outputs/tokens
      - outputs/runs/encode.json
    metrics:
      - metrics/encode.json: {cache: false}

  snapshot:
    cmd: ${venv} python -m stages.snapshot
    params: [snapshot]
    deps:
      - outputs/check/earlier.json
      - outputs/fetch/samples.parquet
      - stages/__init__.py
      - stages/snapshot.py
      - stages/data/__init__.py
      - stages/data/dropped.py
      - stages/data/duplicates
      - stages/data/pool.py
      - stages/data/samples.py
      - stages/data/shelf.py
      - stages/data/snapshot_params.py
      - stages/data/splits.py
      - stages/data/survey.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/tracking
      - stages/runtime/workers.py
    outs:
      - outputs/snapshot
      - outputs/runs/snapshot.json
    metrics:
      - metrics/snapshot.json: {cache: false}

  fetch:
    cmd: ${venv} python -m stages.fetch
    params: [fetch]
    deps:
      - outputs/check/data.json
      - stages/__init__.py
      - stages/fetch.py
      - stages/data/__init__.py
      - stages/data/dropped.py
      - stages/data/duplicates/__init__.py
      - stages/data/duplicates/fingerprints.py
      - stages/data/duplicates/minhash.py
      - stages/data/reading
      - stages/data/samples.py
      - stages/data/snapshot_params.py
      - stages/data/sources.py
      - stages/data/text.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/tracking
    outs:
      - outputs/fetch
      - outputs/runs/fetch.json
    metrics:
      - metrics/fetch.json: {cache: false}

  check:
    cmd: ${venv} python -m stages.check
    # Params name the data files and the models, so DVC cannot watch them. This stage does.
    always_changed: true
    params:
      - params.yaml:
    deps:
      - stages/__init__.py
      - stages/check.py
      - stages/data/__init__.py
      - stages/data/samples.py
      - stages/data/snapshot_params.py
      - stages/data/sources.py
      - stages/reporting/__init__.py
      - stages/reporting/params.py
      - stages/runtime/__init__.py
      - stages/runtime/background.py
      - stages/runtime/errors.py
      - stages/runtime/files.py
      - stages/runtime/fingerprints.py
      - stages/runtime/launching/__init__.py
      - stages/runtime/launching/params.py
      - stages/runtime/params.py
      - stages/runtime/paths.py
      - stages/runtime/progress.py
      - stages/runtime/secrecy.py
      - stages/runtime/slices.py
      - stages/runtime/team.py
      - stages/runtime/tracking
      - stages/scoring/__init__.py
      - stages/scoring/params.py
      - stages/scoring/pins.py
      - stages/suites/__init__.py
      - stages/suites/params.py
      - stages/suites/sources.py
      - stages/training/__init__.py
      - stages/training/driver.py
      - stages/training/optimizers.py
      - stages/training/params.py
      - stages/training/privacy/__init__.py
      - stages/training/privacy/phases.py
      - stages/training/trees.py
    outs:
      - outputs/check: {persist: true}
      - outputs/runs/check.json: {persist: true}
    metrics:
      - metrics/check.json: {cache: false, persist: true}
