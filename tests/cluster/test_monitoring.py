"""The chart's dashboards and alerts, against a real Prometheus."""

import json
import re
import shutil
from pathlib import Path
from string import Template

import pytest
import yaml

from tests.cluster.chart import MONITORING, of_kind, render
from tests.cluster.driver import OPERATOR, flights, run, until
from tests.cluster.faults import endless, small, worker_image
from tests.cluster.prometheus import scraping
from tests.unit.schedule.manifests import schedule


@pytest.fixture(scope="module")
def chart(node_tools):
    return render(MONITORING | {"metrics": {"jobLabels": ["costCentre"]}})


@pytest.fixture
def rules(chart, tmp_path):
    (resource,) = of_kind(chart, "PrometheusRule")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(resource["spec"]))
    return tmp_path / "rules.yaml"


def test_every_alert_fires_when_it_should_and_only_then(rules, tmp_path):
    cases = Path(shutil.copy(Path(__file__).with_name("alerts.yaml"), tmp_path))
    run("promtool", "test", "rules", cases)

    alerts = {
        rule["alert"] for group in yaml.safe_load(rules.read_text())["groups"] for rule in group["rules"]
    }
    checks = [
        check for test in yaml.safe_load(cases.read_text())["tests"] for check in test["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == alerts


def dashboard_queries(chart, **variables):
    """Every query of every dashboard, with the variables filled in as Grafana would."""
    for config_map in of_kind(chart, "ConfigMap"):
        assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
        (dashboard,) = map(json.loads, config_map["data"].values())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        queries += [annotation["expr"] for annotation in dashboard.get("annotations", {}).get("list", [])]
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(0)")
        for query in queries:
            yield Template(query).substitute(variables, __range="1h", __range_s=3600, __rate_interval="1m")


def test_the_cost_panel_counts_each_second_of_its_range_once(chart, tmp_path):
    queries = dashboard_queries(chart, namespace="ml", name="", group="label_cost_centre")
    (query,) = (query for query in queries if "topk" in query and "cpu_seconds" in query)
    one_cpu = {  # From minute 0 to 90. The range is the last hour.
        'name="long", uid="1", label_cost_centre="ads", pod="a"': "0+60x50 stale",
        'name="long", uid="1", label_cost_centre="ads", pod="b"': "_x51 3060+60x39",
        'name="nightly", uid="2", label_cost_centre="risk"': "_x40 900 stale",
        'name="nightly", uid="3", label_cost_centre="typo"': "_x60 0+60x5 stale",
        'name="nightly", uid="3", label_cost_centre="risk"': "_x66 360+60x9 stale",
        'name="long-done", uid="4", label_cost_centre="risk"': "7200x90",
    }
    series = [
        {"series": f'xgbjob_job_cpu_seconds_total{{namespace="ml", {labels}}}', "values": values}
        for labels, values in one_cpu.items()
    ]
    hours = [
        {"labels": f'{{label_cost_centre="{name}"}}', "value": value}
        for name, value in (("ads", 1), ("risk", 0.5))
    ]
    case = {"expr": query, "eval_time": "90m", "exp_samples": hours}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [case]}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    run("promtool", "test", "rules", tmp_path / "cases.yaml")


def test_the_operator_is_told_the_chosen_labels(chart):
    (deployment,) = of_kind(chart, "Deployment")
    assert "--metrics-job-label=costCentre" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.exclusive
def test_prometheus_sees_jobs_run_recover_and_fail(cluster, namespace, chart, rules, tmp_path):
    (monitor,) = of_kind(chart, "ServiceMonitor")
    with scraping(cluster, monitor, rules, tmp_path) as prometheus:
        sees = prometheus.sees
        sees("count(xgbjob_operator_leader) == 2 and sum(xgbjob_operator_leader) == 1")
        sees('count(up{job="stranger"} == 0) == 2')
        steady = f'namespace="{namespace.name}", name="steady"'
        broken = flights("broken", workers=1, resources={"cpu": "50m", "gpu": 1})
        broken["spec"]["data"]["label"] = "no_such_column"
        broken["spec"]["runPolicy"] = {"ttlSecondsAfterFinished": 0}
        fields = {"checkpoint": {"everySeconds": 1}, "resources": {"cpu": "50m", "memory": "1Gi"}}
        search = endless(namespace, flights("steady", tune={"trials": 1000, "prune": False}, **fields))
        search["spec"]["train"]["rounds"] = 10  # Five of them crawl: trials end, and the search does not.
        namespace.apply(search, broken, schedule(namespace=namespace.name, schedule="0 0 29 2 *"))
        sees(f"xgbjob_job_last_checkpoint_timestamp_seconds{{{steady}}}")
        sees(f'xgbjob_jobs_finished_total{{namespace="{namespace.name}", outcome="Failed"}}')
        sees(f'ALERTS{{alertname="XGBoostJobFailed", namespace="{namespace.name}", name="broken"}}')

        worker = namespace.pods("steady", "worker")[0]["metadata"]["name"]
        namespace.kubectl("delete", "pod", worker, "--wait=false")
        sees(f"xgbjob_job_restarts_total{{{steady}}} == 1")
        sees(f'xgbjob_job_phase{{{steady}, phase="Running"}} == 1')

        empty = set(dashboard_queries(chart, namespace=namespace.name, name="steady", group="namespace"))

        def all_have_data():
            empty.difference_update(list(filter(prometheus.has_had_data, empty)))
            return not empty

        until(all_have_data, empty)
        page = cluster.metrics()
        assert run("promtool", "check", "metrics", stdin=page).stderr == ""
        for name in set(re.findall(r"xgbjob_\w+", rules.read_text())):
            sees(name)
        until(lambda: {rule["health"] for rule in prometheus.ask("rules")["groups"][0]["rules"]} == {"ok"})

        leader = cluster.leader()
        cluster.kubectl("delete", "pod", leader, "--wait=false")
        sees(f'xgbjob_job_restarts_total{{{steady}, pod!="{leader}"}} == 1')
        used = "xgbjob_job_cpu_seconds_total"
        (first,) = prometheus.now(f'min_over_time({used}{{{steady}, pod!="{leader}"}}[1h])')
        (last,) = prometheus.now(f'max_over_time({used}{{{steady}, pod="{leader}"}}[1h])')
        assert float(first["value"][1]) >= float(last["value"][1]) > 0
        namespace.kubectl("delete", "xgbjob", "steady")
        sees(f"{used}{{{steady}}} and on () absent(xgbjob_job_phase{{{steady}}})")


STRANGER = """
import socket, sys, urllib.error, urllib.request
for address in {entry[4][0] for entry in socket.getaddrinfo(sys.argv[1], 8080)}:
    for page, headers in ("metrics", {}), ("metrics", {"Host": "localhost:8080"}), ("healthz", {}):
        request = urllib.request.Request(f"http://{address}:8080/{page}", headers=headers)
        try:
            print(page, urllib.request.urlopen(request).status)
        except urllib.error.HTTPError as error:
            print(page, error.code)
"""


def test_a_team_s_pod_cannot_read_the_metrics_and_a_forwarded_port_can(cluster, namespace):
    command = ["python", "-c", STRANGER, f"{OPERATOR}.{cluster.name}.svc.cluster.local"]
    limits = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "restartPolicy": "OnFailure",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {"name": "read", "image": worker_image(cluster), "command": command, "securityContext": limits}
        ],
    }
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "curious"}, "spec": spec})
    namespace.apply(small("secret-plan", runPolicy={"suspend": True}))
    until(lambda: 'name="secret-plan"' in cluster.metrics(), "the job's series")
    until(lambda: namespace.get("pod", "curious")["status"]["phase"] == "Succeeded", "the pod to have asked")
    assert set(namespace.kubectl("logs", "curious").splitlines()) == {"metrics 401", "healthz 200"}
