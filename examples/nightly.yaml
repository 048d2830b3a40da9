# Will a parcel arrive late? Retrains every night, and replaces the served model only with a better one.
# docs/nightly.md walks through it.
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostCronJob
metadata:
  name: parcels
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      resources: {cpu: 250m, memory: 512Mi}
      data:
        train: pvc://lake/parcels
        filter: [{column: date, last: 14d}]
        label: late
        missing: [-999]
        split: {time: date, test: 0.2}
      train:
        rounds: 30
        params: {objective: "binary:logistic", eval_metric: auc, max_depth: 3}
      output: pvc://models/parcels/{name}
      promote: {to: pvc://models/parcels/current, metric: test-auc, minGain: 0.001}
      tracking:
        mlflow: {uri: "http://mlflow.mlflow:5000", experiment: parcels, registerAs: parcels}
