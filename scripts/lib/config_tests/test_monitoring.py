import json
import re
from urllib.parse import urlencode

import yaml
from support import CONFIG, ROOT, Case, free_address, get, run

PROMETHEUS = CONFIG / "prometheus"
RULES = [rule for group in yaml.safe_load((PROMETHEUS / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((CONFIG / "grafana/dashboard.json").read_text())
VARIABLES = {"$job": "fuelcast", "$version": ".*", "$stream": ".*", "$__rate_interval": "1m"}


def as_grafana_sends(query):
    return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


def selectors(query):
    """Each of its selectors, once for every alternative of a matcher such as cause=~"node|nats"."""
    for selector in re.findall(r"\bfuelcast_\w+(?:\{[^}]*\})?", query):
        yield selector
        for alternatives in re.findall(r'=~"(\w+(?:\|\w+)+)"', selector):
            yield from (selector.replace(alternatives, one) for one in alternatives.split("|"))


class Alerts(Case):
    def test_pass_promtool(self):
        run("promtool", "check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yaml")
        run("promtool", "test", "rules", PROMETHEUS / "alerts.test.yaml")

    def test_each_has_a_case_that_fires_and_one_that_does_not(self):
        tests = yaml.safe_load((PROMETHEUS / "alerts.test.yaml").read_text())["tests"]
        cases = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
        self.assertEqual(cases, {(rule["alert"], fires) for rule in RULES for fires in (True, False)})

    def test_each_points_to_a_part_of_the_runbook(self):
        def exists(link):
            page, anchor = link.split("#")
            headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
            return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

        self.assertEqual({link for rule in RULES if not exists(link := rule["annotations"]["runbook"])}, set())


class RealPrometheus(Case):
    """Scrapes a running fuelcast."""

    def setUp(self):
        super().setUp()
        self.publisher, self.env_file = free_address(), self.folder / "fuelcast.env"
        self.env_file.touch()
        self.start_dev(HTTP_ADDR=self.publisher, ENV_FILE=str(self.env_file))
        self.eventually(lambda: get(self.publisher, "/readyz"))

        config = yaml.safe_load((PROMETHEUS / "prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [self.publisher]}]
        (self.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.prometheus = free_address()
        self.start(
            "prometheus", f"--config.file={self.folder}/prometheus.yaml",
            f"--storage.tsdb.path={self.folder}/data", f"--web.listen-address={self.prometheus}",
        )

    def series(self, query):
        answer = json.loads(get(self.prometheus, "/api/v1/query?" + urlencode({"query": query})))
        return [series["metric"] for series in answer["data"]["result"]]

    def has_labels(self, query, labels):
        found = self.series(query)
        return found and set(labels) <= found[0].keys()

    def test_every_selector_of_the_alerts_finds_series(self):
        wanted = [
            (selector, re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
            for rule in RULES
            for selector in selectors(rule["expr"])
        ]
        self.assertTrue(wanted)
        self.eventually(lambda: self.assertEqual([one for one in wanted if not self.has_labels(*one)], []))

        def alerts():
            return [alert["alertname"] for alert in self.series("ALERTS")]

        # Pending ones count, so a healthy publisher meets no rule's condition.
        self.env_file.write_text("ALL_REPUBLISH_COUNT=many\n")
        self.eventually(lambda: self.assertEqual(alerts(), ["FuelcastEnvFileBroken"]))

    def test_every_query_of_the_dashboard_finds_series(self):
        wanted = []
        for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
            query = as_grafana_sends(target["expr"])
            wanted.append((query, re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])))
            wanted.extend((selector, []) for selector in selectors(query))
        for variable in DASHBOARD["templating"]["list"]:
            if variable["type"] == "query":
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                wanted.append((as_grafana_sends(selector), [label]))
        self.assertTrue(wanted)
        self.eventually(lambda: self.assertEqual([one for one in wanted if not self.has_labels(*one)], []))
