# An airline and a weather service learn which flights run late, and neither sees the other's columns.
# Here both pick theirs from one file, so that this runs unchanged with `xgbjob run` and on any cluster.
# It needs XGBoost 3.2.0: see docs/federated.md.
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata:
  name: federated
spec:
  resources: {cpu: 250m, memory: 512Mi}
  data:
    split: {validation: 0.2}
  federated:
    split: vertical
    rowsAligned: true  # Both read one file. Parties with files of their own each name a data.id instead.
    parties:
      - name: weather
        data:
          train: data/flights.csv.gz
          features: [temp, humid, wind_speed, precip, pressure, visib]
      - name: airline
        data:
          train: data/flights.csv.gz
          features: [month, weekday, sched_dep_time, sched_arr_time, carrier, origin, dest, distance]
          label: arr_delay
          positive: {above: 15}
  train:
    rounds: 30
    earlyStopping: {rounds: 5}
    params: {objective: "binary:logistic", eval_metric: auc, max_depth: 5}
