# `hydra/launcher=cluster`: one SLURM job array for a sweep, one job for each run.
# Edit this file, or override a line, as in hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm

partition: null        # null: the cluster's default; `sinfo` lists them
account: null
gpus_per_node: 1       # the same number as trainer.devices
cpus_per_task: 4
mem_gb: 32
timeout_min: 240       # a run that needs longer checkpoints, requeues and resumes...
max_num_timeout: 20    # ...up to this many times
signal_delay_s: 120    # seconds from signal to timeout; must cover ten steps and a checkpoint
array_parallelism: 32  # jobs running at once
setup: []              # shell lines before each job, such as "module load cuda"
