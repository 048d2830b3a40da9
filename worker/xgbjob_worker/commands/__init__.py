"""The commands that a job's pods run. Each looks up the job's kind, and passes its classes down."""
