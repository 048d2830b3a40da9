"""What the operator has seen of jobs, pods and Services, and what it means."""
