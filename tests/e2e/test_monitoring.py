"""The shipped alerts and dashboard, in real Prometheus."""

import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests import manual
from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import layout
from tools.labctl.rest import DIRECT, neutron, octavia
from tools.labctl.service import answers

BIN = layout.DEBS / "usr/bin"
ALERTS = layout.CHECKOUT / "etc/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
ADDRESS = "127.0.0.1:9090"
SELECTOR = r"\b(?:k8s_neutron_\w+|up\b)(?:\{[^}]*\})?"

REQUESTS = 'k8s_neutron_api_requests_total{api="neutron", code="%s"}'
ADDS = 'k8s_neutron_cni_requests_total{command="ADD", code="%s"}'
QUICK_ADDS = 'k8s_neutron_cni_seconds_bucket{command="ADD", le="%s"}'
DEPTH = 'k8s_neutron_queue_depth{handler="pod"}'
RECONCILES = 'k8s_neutron_reconciles_total{handler="pod", result="%s"}'
TABLE_ENTRIES = "k8s_neutron_service_table_entries"
TABLE_FAILURES = "k8s_neutron_service_table_failures_total"
QUICK_UPDATES = 'k8s_neutron_service_table_update_seconds_bucket{le="%s"}'
QUOTA = 'k8s_neutron_quota_%s{api="neutron", resource="%s"}'
ZERO, ONE, SELDOM, OFTEN = (f"{series}x90" for series in ("0+0", "1+0", "0+1", "0+20"))
HEALTHY = {
    "k8s_neutron_leader": ONE,
    "k8s_neutron_held_orphans": ZERO,
    "k8s_neutron_waiting_for_cloud": ZERO,
    **{f'up{{job="k8s-neutron-{program}"}}': ONE for program in ("controller", "daemon")},
    **dict.fromkeys((REQUESTS % 200, REQUESTS % 404, ADDS % 0), OFTEN),
    **dict.fromkeys((REQUESTS % 503, ADDS % 11, RECONCILES % "failed"), SELDOM),
    **dict.fromkeys((QUICK_ADDS % bound for bound in ("10.0", "30.0", "+Inf")), OFTEN),
    **dict.fromkeys((QUICK_UPDATES % bound for bound in ("2.5", "5.0", "+Inf")), OFTEN),
    "k8s_neutron_services_left_out": ZERO,
    TABLE_ENTRIES: "80000+0x90",
    TABLE_FAILURES: "0+0x58 1+0x30",  # One failure is retried, and is no reason for an alert.
    QUOTA % ("used", "port"): "79+0x90",
    QUOTA % ("limit", "port"): "100+0x90",
    **{QUOTA % (which, "router"): ONE for which in ("used", "limit")},
    **{QUOTA % (which, "floatingip"): ZERO for which in ("used", "limit")},
    DEPTH: "0 3 3 3 3 3 3 3 3 " * 10,
}
FAULTS = {
    None: {},
    "NoLeader": {"k8s_neutron_leader": ZERO},
    "WaitingForCloud": {"k8s_neutron_waiting_for_cloud": ONE},
    "ControllerDown": {'up{job="k8s-neutron-controller"}': ZERO},
    "DaemonDown": {'up{job="k8s-neutron-daemon"}': ZERO},
    "ApiFailing": {REQUESTS % 503: OFTEN},
    "PodsFailToStart": {ADDS % 11: OFTEN},
    "PodsStartSlowly": {QUICK_ADDS % "10.0": SELDOM},
    "WorkIsStuck": {DEPTH: ONE},
    "QuotaNearlyFull": {QUOTA % ("used", "port"): "80+0x90"},
    "CollectionHalted": {"k8s_neutron_held_orphans": ONE},
    "ServiceTableFailing": {TABLE_FAILURES: OFTEN},
    "ServiceTableSlow": {QUICK_UPDATES % "2.5": SELDOM},
    "ServiceTableNearlyFull": {TABLE_ENTRIES: "80001+0x90"},
    "ServicesLeftOut": {"k8s_neutron_services_left_out": ONE},
}


class AlertTest(unittest.TestCase):
    def test_each_fires_for_its_own_fault_alone(self):
        names = {f"K8sNeutron{alert}" for alert in FAULTS if alert}
        self.assertEqual(names, {rule["alert"] for rule in RULES})
        cases = [self.case(*fault) for fault in FAULTS.items()]
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "cases.yaml")
        file.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
        done = lab.attempt("ctl", BIN / "promtool", "test", "rules", file)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)

    def case(self, name, fault):
        firing = [{"labels": f'{{alertname="K8sNeutron{name}"}}', "value": 1}] if name else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [
                {"series": k, "values": v.strip()} for k, v in (HEALTHY | fault).items()
            ],
            "promql_expr_test": [{"expr": query, "eval_time": "1h", "exp_samples": firing}],
        }


class ScrapeTest(LabTest):
    @thorough
    def test_each_panel_and_each_metric_of_an_alert_has_data(self):
        self.start_prometheus()
        self.pod("one").ready()
        dashboard = json.loads(ALERTS.with_name("dashboard.json").read_text())
        shown = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        queries = {query.replace("$__rate_interval", "1m") for query in shown}
        # Nothing fails now, so the labels that tell of a failure may have any value.
        selectors = re.findall(SELECTOR, " ".join(rule["expr"] for rule in RULES))
        queries |= {
            re.sub(r'(code|result)[=!~]+"[^"]*"', r'\1=~".+"', selector) for selector in selectors
        }
        for query in queries:
            lab.eventually(f"data for {query}", lambda query=query: self.query(query), 30)
        lab.eventually("no alert", lambda: not self.alerts())
        self.stop("daemon-n2")
        lab.eventually("the alert", lambda: self.alerts() == {"K8sNeutronDaemonDown"})

    @thorough
    def test_the_quota_metrics_agree_with_the_cloud(self):
        def reported(resource):
            names = "k8s_neutron_quota_used", "k8s_neutron_quota_limit"
            return tuple(lab.metric("ctl", name, f'resource="{resource}"') for name in names)

        path, mine = f"quotas/{self.project}", {"project_id": self.project}
        self.addCleanup(octavia.call, "DELETE", path)
        octavia.call("PUT", path, {"quota": {"load_balancer": 90, "member": 900}})
        self.restart("controller")
        lab.eventually("Octavia's quotas", lambda: any(reported("member")), 40)
        members = sum(len(pool["members"]) for pool in octavia.find("pool", **mine))
        self.assertGreater(members, 0)
        self.assertEqual((members, 900), reported("member"))
        self.assertEqual((len(octavia.find("loadbalancer", **mine)), 90), reported("loadbalancer"))
        self.assertEqual((0, 0), reported("listener"))  # It has no limit, and so no series.
        limit = neutron.call("GET", path)["quota"]["network"]
        self.assertEqual((len(neutron.find("network", **mine)), limit), reported("network"))

    def start_prometheus(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(ALERTS, folder)
        config = manual.example("monitoring.md", "yaml", "scrape_configs")
        config += "global: {scrape_interval: 500ms, evaluation_interval: 500ms}\n"
        (folder / "prometheus.yaml").write_text(config)
        argv = BIN / "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data"
        quiet = {"cwd": folder, "env": {}, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen([*argv, f"--web.listen-address={ADDRESS}"], **quiet)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        lab.eventually("Prometheus", answers(f"http://{ADDRESS}/-/ready"))

    def query(self, text):
        with DIRECT.open(f"http://{ADDRESS}/api/v1/query?{urlencode({'query': text})}") as reply:
            return json.load(reply)["data"]["result"]

    def alerts(self):
        """Of those that no earlier test can have set off."""
        return {
            sample["metric"]["alertname"]
            for sample in self.query('ALERTS{alertname=~".*(Down|Leader)"}')
        }
