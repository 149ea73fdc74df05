# Worker processes on this machine, or with `address` a Dask scheduler that is already running.
workers: null
address: null
backend: null
options: {}
min_workers: 0
dashboard: 127.0.0.1:0
connect_seconds: 10
time_alone: true
