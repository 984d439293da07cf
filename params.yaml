# Every knob. docs/params.md says more, and `dvc exp run -S train.lr=3e-5` tries a value.

margin: 0.01                  # a win is a loss this share below the base's
device: auto                  # auto, cpu, cuda or cuda:<number>
score_precision: auto         # auto (fp32 on a CPU, bf16 on a GPU), fp32 or bf16; the same for both models

model:
  start: HuggingFaceTB/SmolLM2-135M-Instruct  # the model to train: a folder, a hub id or hub-id@revision
  base: null                  # the model to beat; null: the start
  max_length: 2048            # tokens kept of each sample; at most the model's context

fetch:
  source: sample              # sample (600 model-written pairs), files, hub or cortex
  paths: []                   # for files: JSON Lines, JSON, CSV, TSV or Parquet, or folders of them
  prompt_field: null          # null: recognised from the fields' names
  response_field: null
  category_field: null        # groups the report's win-rates; null: a field named category, if any
  drop_refusals: null         # true or false; null: for cortex only
  refusals_file: null         # one phrase on each line; null: stages/data/refusals.txt
  hub:
    name: null                # a data set's id
    config: null              # null: its default
    split: train
    revision: null            # a branch, a tag or a commit; null: main
    max_rows: null            # read only the first ones; null: all
  cortex:
    project: cortex-t/multi-modality
    run_type: validator       # null: any
    running_only: false
    window: latest            # latest or random
    seed: 0                   # for a random window
    steps: 100                # of each run at first; doubled until there are enough samples
    samples: 1000             # new ones to collect
    label: first              # change it to take a new snapshot
    deadline_seconds: 120     # for one request, with its retries

snapshot:
  validation_fraction: 0.1    # share of the prompts that choose the best step
  test_fraction: 0.15         # share of the prompts that decide the verdict
  max_train: null             # caps, in samples; null: none
  max_validation: null
  max_test: null
  dedupe_by: conversation     # conversation, or response alone
  near_threshold: 0.8         # replies this alike are near duplicates, 0.5 to 1; null: exact ones only
  exclude: []                 # folders of earlier snapshots, whose samples are left out

train:
  steps: 12                   # optimizer steps; 0 exports the start
  epochs: null                # passes over the data, in place of steps
  minutes: null               # stop sooner, after this long
  batch_size: 16              # samples in each step
  final_batch_size: null      # the batch grows in a line to this; null: it stays
  lr: 1e-4                    # the peak
  seed: 0                     # for the order of the samples, and LoRA's first weights

  objective: loss             # loss (cross-entropy), tokens (longer replies weigh more) or relative (only what falls short)
  relative:
    margin: 0.02              # the margin to train for
    skip_won: false           # draw another sample in place of one that is past the margin...
    skip_buffer: 0.01         # ...by this much more
    behind_weight: 1.0        # for samples that are worse than the base
  loss_floor: null            # skip samples whose loss is below this
  log_wins: null              # have the base score the training split, for its curves; null: up to 1,000 samples

  optimizer: adamw            # adamw, sgd, dadapt_adam, shampoo, ranger, or another of pytorch-optimizer's
  optimizer_options: {}       # its own keywords, such as {momentum: 0.9}
  betas: null                 # null: the optimizer's own
  weight_decay: 0.01
  max_grad_norm: 1.0          # null: no clipping
  warmup_fraction: 0.15       # share of the steps that rise to the peak
  schedule:
    kind: linear              # then: constant, linear, cosine, polynomial, step or plateau
    cycles: 1                 # times that it falls from the peak
    floor: 0.0                # share of the peak that it falls towards
    power: 2.0                # for polynomial
    drops: 2                  # for step: evenly spaced in each cycle
    factor: 0.5               # for step and plateau: what each drop multiplies by
    patience: 2               # for plateau: validations with no new best

  eval_every: 6               # steps; also at step 0 and at the end
  metric: win_rate            # chooses the export, and drives patience and plateau; can be a suite's
  patience: null              # stop after this many validations with no new best
  revert:
    enabled: true             # undo the steps since the last validation, when it is worse than the best by:
    shortfall: 0.004
    win_rate: 0.125
    win_rate_no_margin: 0.225
    first_loss: 0.02          # or, for the first, when its loss is this share above the start's
    lr_factor: 0.5            # from the second revert in a row
    limit: 5                  # reverts in a row that stop the run
  remerge:
    enabled: false            # at each validation, blend with the last accepted weights
    new_share: 0.75
  average:
    count: null               # try the mean of this many validated checkpoints
    of: last                  # last or best

  checkpoint_every: 6         # steps; also at the end
  keep_checkpoints: 1         # the latest ones; the best is always kept too
  keep_optimizer: true        # in those checkpoints, for a second phase
  continue_optimizer: false   # take it over from model.start, a copy of such a checkpoint

  lora:
    rank: null                # null: train all the weights
    alpha: null               # null: twice the rank
    targets: []               # such as [q_proj, v_proj]; []: every linear layer but the head
  privacy:
    epsilon: null             # the budget for differential privacy, earlier phases included; null: off
    delta: 1e-6               # well below 1 / the number of training samples
    max_sample_norm: 1.0      # each sample's gradient is clipped to this

  processes: 1                # on each machine, one for each GPU; they share training and scoring
  shard: false                # split the weights among them too, for a model that does not fit one GPU
  nodes: 1                    # machines; the others run `dethrone join <rank>`
  rendezvous: null            # where they meet: this machine's address and a free port, such as 10.0.0.1:29500

  gradient_checkpointing: false  # less memory, more time
  compile: false              # torch.compile each layer: a slower start, for faster steps
  pack_tokens: null           # tokens in one forward pass; null: by the machine
  precision: auto             # auto (bf16 where the hardware has it), fp32 or bf16; weights stay fp32
  export_dtype: fp32          # fp32, bf16 or fp16

evaluate:
  split: test                 # or validation, which gives no verdict and keeps the test split for a sweep's winner

benchmark:
  answers: 4                  # validation prompts that both models answer, side by side in the report
  suites: {}                  # by name, such as {wiki: {kind: perplexity, path: wiki.txt}}; see docs/benchmarks.md

report:
  register_as: null           # a name in MLflow's registry, for a model that dethrones its base
