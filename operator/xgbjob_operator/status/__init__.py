"""Where a job's state is published: its status, its Events, its Prometheus series and its run."""
