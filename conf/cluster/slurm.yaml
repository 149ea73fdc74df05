# Slurm jobs through dask-jobqueue, between `min_workers` and `workers` as the backlog asks.
backend: slurm
workers: 16
options: # any argument of dask_jobqueue.SLURMCluster; null leaves it to the site's jobqueue.yaml
  cores: null
  memory: null
  walltime: null
  queue: null
  account: null
  interface: null # the network that compute nodes reach this one on; without it the scheduler listens on loopback
  fallback: # for what neither you nor the site has set
    cores: 1
    memory: 4GB
    walltime: "08:00:00"
