"""Replays one seeded trace of preemptions against xgbjob, a whole-job restart and Ray Train.

| file | job |
| --- | --- |
| `trace`, `plan` | Draw the preemptions, and hold what all runs share |
| `__main__`, `run` | Start the runs, each in its own namespaces, and replay the trace in one |
| `on_xgbjob`, `on_restart`, `on_ray` | Supervise one contender's job |
| `xgbjob_pod`, `restart_pod`, `script` | Run in the workers |
| `quota` | Gives each node its part of a core |
| `results`, `picture` | Turn what was recorded into the table and the SVG |
"""
