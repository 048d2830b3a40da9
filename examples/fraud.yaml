# Which card payments are fraud? docs/fraud.md walks through this job.
# Its rows are made up. Write them first: python examples/data/write_payments.py
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata:
  name: fraud
spec:
  workers: 2
  resources: {cpu: 1, memory: 512Mi}
  data:
    train: data/payments.csv
    label: outcome
    positive: {values: [fraud]}
    drop: [id]
    split: {folds: 5, stratify: true, test: 0.2}
  train:
    rounds: 300
    params: {objective: "binary:logistic", eval_metric: aucpr}
    earlyStopping: {rounds: 15}
    threshold: {maximize: f1}
  tune:
    trials: 15
    space:
      max_depth: {min: 2, max: 8}
      eta: {min: 0.05, max: 0.5, log: true}
      min_child_weight: {min: 1, max: 30, log: true}
  require:
  - {metric: test-precision, min: 0.4}
  - {metric: test-recall, min: 0.3}
  report:
    segments: [channel]
