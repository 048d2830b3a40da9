# Will a flight from New York arrive more than 15 minutes late?
# The worker image holds data/ too, so this also runs with `kubectl apply`, which uploads nothing.
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata:
  name: flights
spec:
  workers: 2
  resources: {cpu: 250m, memory: 512Mi}
  data:
    train: data/flights.csv.gz
    label: arr_delay
    positive: {above: 15}
    split: {validation: 0.2}
  train:
    rounds: 1000
    params:
      objective: binary:logistic
      eval_metric: [auc, logloss]
      eta: 0.01
      max_depth: 6
      min_child_weight: 20
