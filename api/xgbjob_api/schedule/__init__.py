"""The pure rules of an XGBoostCronJob: its times, its jobs, and what to do now."""
