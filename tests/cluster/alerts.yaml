# `promtool test rules` cases for the chart's alerts at their default thresholds. One sample a minute.
# Pod a leads, and in some cases hands over to pod b.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a failure fires once across leaders, also if one scrape alone saw it, and ends by itself
    interval: 1m
    input_series:
      - {series: 'xgbjob_job_failure_timestamp_seconds{namespace="ml", name="kept", uid="1", reason="OOMKilled", label_cost_centre="ads", pod="a"}', values: _x5 290x3 stale}
      - {series: 'xgbjob_job_failure_timestamp_seconds{namespace="ml", name="kept", uid="1", reason="OOMKilled", label_cost_centre="ads", pod="b"}', values: _x10 290x30}
      - {series: 'xgbjob_job_failure_timestamp_seconds{namespace="ml", name="short-lived", uid="2", reason="NoRows"}', values: _x5 290 stale}
    alert_rule_test:
      - {alertname: XGBoostJobFailed, eval_time: 4m}
      - alertname: XGBoostJobFailed
        eval_time: 5m
        exp_alerts: &failed
          - exp_labels: {namespace: ml, name: kept, reason: OOMKilled, label_cost_centre: ads, severity: warning}
            exp_annotations:
              summary: "ml/kept has failed: OOMKilled"
              description: See xgbjob logs -n ml kept, and kubectl describe xgbjob -n ml kept
          - exp_labels: {namespace: ml, name: short-lived, reason: NoRows, severity: warning}
            exp_annotations:
              summary: "ml/short-lived has failed: NoRows"
              description: See xgbjob logs -n ml short-lived, and kubectl describe xgbjob -n ml short-lived
      - {alertname: XGBoostJobFailed, eval_time: 19m, exp_alerts: *failed}
      - {alertname: XGBoostJobFailed, eval_time: 21m}

  - name: a job that stops at round 100 is stalled, through a change of leader
    interval: 1m
    input_series:
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="stuck", pod="a"}', values: 0+10x10 100x9 stale}
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="stuck", pod="b"}', values: _x21 100x30}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="stuck", pod="a"}', values: 500x20 stale}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="stuck", pod="b"}', values: _x21 500x30}
      - {series: 'xgbjob_job_phase{namespace="ml", name="stuck", phase="Running", pod="a"}', values: 1x20 stale}
      - {series: 'xgbjob_job_phase{namespace="ml", name="stuck", phase="Running", pod="b"}', values: _x21 1x20 0x9}
      # Each scrape finds this search at the same round of another trial.
      - {series: 'xgbjob_job_phase{namespace="ml", name="search", phase="Running"}', values: 1x50}
      - {series: 'xgbjob_job_round{namespace="ml", name="search"}', values: 20x50}
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="search"}', values: 20+20x50}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="search"}', values: 20x50}
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="healthy"}', values: 0+1x50}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="healthy"}', values: 500x50}
      - {series: 'xgbjob_job_phase{namespace="ml", name="healthy", phase="Running"}', values: 1x50}
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="predicts"}', values: 0x50}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="predicts"}', values: 0x50}
      - {series: 'xgbjob_job_phase{namespace="ml", name="predicts", phase="Running"}', values: 1x50}
      - {series: 'xgbjob_job_all_rounds{namespace="ml", name="new"}', values: _x20 0x8 stale}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="new"}', values: _x20 500x8 stale}
      - {series: 'xgbjob_job_phase{namespace="ml", name="new", phase="Running"}', values: _x20 1x8 stale}
    alert_rule_test:
      - {alertname: XGBoostJobStalled, eval_time: 23m}
      - alertname: XGBoostJobStalled
        eval_time: 26m
        exp_alerts:
          - exp_labels: {namespace: ml, name: stuck, severity: warning}
            exp_annotations:
              summary: ml/stuck has finished no round for 15m
              description: See its workers' logs, and kubectl describe xgbjob -n ml stuck
      - {alertname: XGBoostJobStalled, eval_time: 45m}

  - name: a checkpoint is stale counting from the newest one, or from the start if that is later
    interval: 1m
    input_series:
      - {series: 'xgbjob_job_last_checkpoint_timestamp_seconds{namespace="ml", name="full"}', values: 600x60}
      - {series: 'xgbjob_job_start_timestamp_seconds{namespace="ml", name="full"}', values: 0x60}
      - {series: 'xgbjob_job_phase{namespace="ml", name="full", phase="Running"}', values: 1x50 0x9}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="full"}', values: 500x60}
      - {series: 'xgbjob_job_start_timestamp_seconds{namespace="ml", name="never"}', values: 0x60}
      - {series: 'xgbjob_job_phase{namespace="ml", name="never", phase="Running"}', values: 1x50 0x9}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="never"}', values: 500x60}
      - {series: 'xgbjob_job_last_checkpoint_timestamp_seconds{namespace="ml", name="resumed"}', values: 60x60}
      - {series: 'xgbjob_job_start_timestamp_seconds{namespace="ml", name="resumed"}', values: 0x29 1800x30}
      - {series: 'xgbjob_job_phase{namespace="ml", name="resumed", phase="Running"}', values: 0x29 1x30}
      - {series: 'xgbjob_job_rounds{namespace="ml", name="resumed"}', values: 500x60}
    alert_rule_test:
      - {alertname: XGBoostJobCheckpointStale, eval_time: 30m}
      - alertname: XGBoostJobCheckpointStale
        eval_time: 35m
        exp_alerts:
          - &never
            exp_labels: {namespace: ml, name: never, severity: warning}
            exp_annotations:
              summary: ml/never has written no checkpoint for 30m
              description: Its volume may be full. See the CheckpointHealthy condition in kubectl describe xgbjob -n ml never
      - alertname: XGBoostJobCheckpointStale
        eval_time: 45m
        exp_alerts:
          - *never
          - exp_labels: {namespace: ml, name: full, severity: warning}
            exp_annotations:
              summary: ml/full has written no checkpoint for 30m
              description: Its volume may be full. See the CheckpointHealthy condition in kubectl describe xgbjob -n ml full
      - {alertname: XGBoostJobCheckpointStale, eval_time: 55m}

  - name: three restarts in an hour count across leaders, and old ones do not
    interval: 1m
    input_series:
      - {series: 'xgbjob_job_restarts_total{namespace="ml", name="flapping", pod="a"}', values: 0x4 1x4 2x4 stale}
      - {series: 'xgbjob_job_restarts_total{namespace="ml", name="flapping", pod="b"}', values: _x15 2x4 3x70}
      - {series: 'xgbjob_job_restarts_total{namespace="ml", name="calm", pod="a"}', values: 7x14 stale}
      - {series: 'xgbjob_job_restarts_total{namespace="ml", name="calm", pod="b"}', values: _x15 7x75}
    alert_rule_test:
      - {alertname: XGBoostJobRestarting, eval_time: 18m}
      - alertname: XGBoostJobRestarting
        eval_time: 21m
        exp_alerts:
          - exp_labels: {namespace: ml, name: flapping, severity: warning}
            exp_annotations:
              summary: ml/flapping has recovered 3 times in the last hour
              description: "The events name each cause: kubectl describe xgbjob -n ml flapping"
      - {alertname: XGBoostJobRestarting, eval_time: 85m}

  - name: waiting counts across leaders, and a suspended job does not wait
    interval: 1m
    input_series:
      - {series: 'xgbjob_job_phase{namespace="ml", name="big", phase="Pending", pod="a"}', values: 1x14 stale}
      - {series: 'xgbjob_job_phase{namespace="ml", name="big", phase="Pending", pod="b"}', values: _x15 1x24 0x10}
      - {series: 'xgbjob_job_phase{namespace="ml", name="spot", phase="Recovering"}', values: 0x11 1x40}
      - {series: 'xgbjob_job_phase{namespace="ml", name="paused", phase="Suspended"}', values: 1x50}
    alert_rule_test:
      - {alertname: XGBoostJobPendingTooLong, eval_time: 29m}
      - alertname: XGBoostJobPendingTooLong
        eval_time: 31m
        exp_alerts:
          - exp_labels: {namespace: ml, name: big, severity: warning}
            exp_annotations:
              summary: ml/big has waited to start or to recover for 30m
              description: "status.reason says for what: kubectl describe xgbjob -n ml big"
      - alertname: XGBoostJobPendingTooLong
        eval_time: 45m
        exp_alerts:
          - exp_labels: {namespace: ml, name: spot, severity: warning}
            exp_annotations:
              summary: ml/spot has waited to start or to recover for 30m
              description: "status.reason says for what: kubectl describe xgbjob -n ml spot"

  - name: a schedule with no success for a period, or with no times, through a change of leader, unless it is suspended
    interval: 1m
    input_series:
      - {series: 'xgbjob_cronjob_periods_without_success{namespace="ml", name="failing", pod="a"}', values: 0x9 1x7 stale}
      - {series: 'xgbjob_cronjob_periods_without_success{namespace="ml", name="failing", pod="b"}', values: _x18 1x12 0x20}
      - {series: 'xgbjob_cronjob_periods_without_success{namespace="ml", name="late", pod="a"}', values: 0x9 1x9 0x30}
      - {series: 'xgbjob_cronjob_valid{namespace="ml", name="late"}', values: 1x50}
      - {series: 'xgbjob_cronjob_valid{namespace="ml", name="typo"}', values: _x10 0x40}
      - {series: 'xgbjob_cronjob_suspended{namespace="ml", name="typo"}', values: _x10 0x20 1x20}
    alert_rule_test:
      - {alertname: XGBoostCronJobNotSucceeding, eval_time: 24m}
      - alertname: XGBoostCronJobNotSucceeding
        eval_time: 26m
        exp_alerts:
          - exp_labels: {namespace: ml, name: failing, severity: warning}
            exp_annotations:
              summary: The schedule ml/failing has had no success for too long
              description: See its jobs, and kubectl describe xgbcron -n ml failing
          - exp_labels: {namespace: ml, name: typo, severity: warning}
            exp_annotations:
              summary: The schedule ml/typo has had no success for too long
              description: See its jobs, and kubectl describe xgbcron -n ml typo
      - {alertname: XGBoostCronJobNotSucceeding, eval_time: 33m}

  - name: no leader, whether the replicas stand by or are gone, whatever another release does
    interval: 1m
    input_series:
      - {series: 'xgbjob_operator_leader{job="xgbjob-operator", namespace="xgbjob-system", pod="a"}', values: 1x4 0x14 stale}
      - {series: 'xgbjob_operator_leader{job="xgbjob-operator", namespace="xgbjob-system", pod="b"}', values: 0x5 1x3 0x9 stale}
      - {series: 'xgbjob_operator_leader{job="xgbjob-operator", namespace="other", pod="c"}', values: 1x30}
    alert_rule_test:
      - {alertname: XGBoostOperatorHasNoLeader, eval_time: 5m}
      - {alertname: XGBoostOperatorHasNoLeader, eval_time: 9m}
      - alertname: XGBoostOperatorHasNoLeader
        eval_time: 13m
        exp_alerts: &leaderless
          - exp_labels: {namespace: xgbjob-system, severity: critical}
            exp_annotations:
              summary: No replica of xgbjob-operator leads
              description: >-
                Running jobs go on, but none starts and no lost pod is replaced.
                See kubectl logs -n xgbjob-system deployment/xgbjob-operator
      - {alertname: XGBoostOperatorHasNoLeader, eval_time: 28m, exp_alerts: *leaderless}
